#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "engine/job.h"
#include "kernels/tensor.h"
#include "model/manifest.h"

namespace kvbench::engine {

// Which positions each head of one layer keeps. It never changes, and copies share its tensors.
class KeptLayer {
 public:
  // From bool [heads, tokens] on the CPU.
  KeptLayer(const Tensor& kept, const model::LayerSpec& spec);

  struct Source {
    Tensor kept;  // bool [heads, tokens] on any device
    const model::LayerSpec* spec;
  };
  // A GPU packs many layers' flags into bits at once and keeps those as the masks. The host reads a
  // copy, and so waits for the device.
  static std::vector<KeptLayer> from_all(std::span<const Source> sources);

  // bool [heads, tokens] on the CPU. For a GPU's layer they are unpacked at each call.
  [[nodiscard]] Tensor flags() const;
  // The same as kernels::pack_flags packs them.
  [[nodiscard]] std::string_view bits() const;
  [[nodiscard]] const std::vector<int64_t>& counts() const { return counts_; }  // by head
  [[nodiscard]] int64_t entries() const;
  // The number of entries at that position or later.
  [[nodiscard]] int64_t entries_from(int64_t position) const;
  // The share of the heads that keep a position, averaged over these positions.
  [[nodiscard]] double share_of(std::span<const int32_t> positions) const;
  [[nodiscard]] int64_t tokens() const { return tokens_; }
  [[nodiscard]] bool is_whole() const { return entries() == std::ssize(counts_) * tokens_; }

  // The same without the entries that have left the layer's sliding window.
  [[nodiscard]] Tensor visible_flags() const;
  [[nodiscard]] int64_t visible_entries() const { return entries_from(expired_); }
  // Those flags on the device, as attention reads them. It is undefined if all are set.
  [[nodiscard]] const Tensor& mask() const { return mask_; }

 private:
  // `own_mask` is the source's flags as its device reads them.
  KeptLayer(const Source& source, Tensor bits, Tensor own_mask);

  int64_t tokens_;
  int64_t expired_;
  Tensor bits_;
  Tensor flags_;  // only for a layer on the CPU
  std::vector<int64_t> counts_;
  Tensor mask_;
};

// What a cell keeps of a context, in all layers. It is made once, and shared by all questions.
class KeptSet {
 public:
  // The hash continues from `before`.
  explicit KeptSet(std::vector<KeptLayer> layers, Hasher before = {});
  // The same for many sets of equally many layers, which are hashed several times as fast together.
  static std::vector<KeptSet> from_all(std::vector<std::vector<KeptLayer>> all);

  [[nodiscard]] const std::vector<KeptLayer>& layers() const { return layers_; }
  [[nodiscard]] const Hasher& hash() const { return hash_; }
  [[nodiscard]] int64_t entries() const;
  [[nodiscard]] KeptPositions positions() const;

 private:
  std::vector<KeptLayer> layers_;
  Hasher hash_;
};

}  // namespace kvbench::engine
