#pragma once

#include <vector>

#include "base/hash.h"
#include "engine/job.h"
#include "kernels/tensor.h"
#include "model/manifest.h"

namespace kvbench::engine {

// Which positions each head of one layer keeps. It never changes, and copies share its tensors.
class KeptLayer {
 public:
  // From bool [heads, tokens] on any device. This waits for the device.
  KeptLayer(const Tensor& kept, const model::LayerSpec& spec);

  // bool [heads, tokens] on the CPU
  [[nodiscard]] const Tensor& flags() const { return flags_; }
  [[nodiscard]] const std::vector<int64_t>& counts() const { return counts_; }  // by head
  [[nodiscard]] int64_t entries() const;
  // The number of entries at that position or later.
  [[nodiscard]] int64_t entries_from(int64_t position) const;
  [[nodiscard]] int64_t tokens() const { return flags_.size(1); }

  // The same without the entries that have left the layer's sliding window.
  [[nodiscard]] const Tensor& visible_flags() const { return visible_flags_; }
  [[nodiscard]] int64_t visible_entries() const { return visible_entries_; }
  // Those flags on the device, as attention reads them. It is undefined if all are set.
  [[nodiscard]] const Tensor& mask() const { return mask_; }

 private:
  Tensor flags_;
  std::vector<int64_t> counts_;
  Tensor visible_flags_;
  int64_t visible_entries_;
  Tensor mask_;
};

// What a cell keeps of a context, in all layers. It is made once, and shared by all questions.
class KeptSet {
 public:
  // The hash continues from `before`.
  explicit KeptSet(std::vector<KeptLayer> layers, Hasher before = {});

  [[nodiscard]] const std::vector<KeptLayer>& layers() const { return layers_; }
  [[nodiscard]] const Hasher& hash() const { return hash_; }
  [[nodiscard]] int64_t entries() const;
  [[nodiscard]] KeptPositions positions() const;

 private:
  std::vector<KeptLayer> layers_;
  Hasher hash_;
};

}  // namespace kvbench::engine
