#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/memory/sequence_cache.h"
#include "kernels/device.h"
#include "model/model.h"

namespace kvbench::engine {

// Every pass of a sequence, by layer.
using Trace = std::vector<std::vector<presses::Pass>>;

// One sequence's part of a batch.
struct BatchInput {
  SequenceCache* cache = nullptr;
  std::span<const Token> tokens;
  bool generated = false;
  std::string* error = nullptr;  // set if the sequence's policy fails; the others go on
  Trace* trace = nullptr;        // if given, gains this pass
};

// The passes of one batch. While its steps only append, into slots that exist, they differ in
// nothing but the contents of a few tensors, and a device that can record one replays it.
class Forward {
 public:
  Forward(const model::Model& model, int64_t chunk) : model_(model), chunk_(chunk) {}

  // Runs all inputs through the model together, so that each weight is read once.
  // Returns the output of each input's last token: [inputs, hidden_size].
  Tensor run(std::span<const BatchInput> inputs);

 private:
  // On the device, by row.
  struct Rows {
    Tensor tokens;
    Tensor positions;
    Tensor lengths;  // of the row's sequence after this pass; see RopeSpec::switch_length
    Tensor last_of_input;
    Tensor step{};  // see NewEntries::step
  };

  [[nodiscard]] Rows rows_of(std::span<const BatchInput> inputs) const;
  [[nodiscard]] Tensor run_layers(std::span<const BatchInput> inputs, const Rows& rows) const;
  // How many steps like this one can follow in place, itself included.
  int64_t steady_steps(std::span<const BatchInput> inputs);
  Tensor run_recorded(std::span<const BatchInput> inputs, Rows rows);

  const model::Model& model_;
  int64_t chunk_;
  std::vector<const SequenceCache*> last_batch_;
  int64_t steps_to_wait_ = 0;
  Rows recorded_rows_;
  std::optional<kernels::CudaGraph> recording_;
};

}  // namespace kvbench::engine
