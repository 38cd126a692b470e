#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/memory/sequence_cache.h"
#include "kernels/device.h"
#include "model/layer.h"

namespace kvbench::engine {

// Every pass of a sequence, by layer.
using Trace = std::vector<std::vector<presses::Pass>>;

// One sequence's part of a batch.
struct BatchInput {
  SequenceCache* cache = nullptr;
  model::RecurrentState* recurrent = nullptr;
  std::span<const Token> tokens;
  bool generated = false;
  std::string* error = nullptr;  // It is set if the sequence's policy fails. The others go on.
  Trace* trace = nullptr;        // If given, it gains this pass.
};

// Takes one layer's rows of the whole batch through each sequence's memory. See NewEntries::step.
Tensor attend_batch(std::span<const BatchInput> inputs, const model::Projected& rows,
                    const Tensor& step = {});

// Runs the passes of one batch. While its steps only append into slots that exist, they differ in
// nothing but the contents of a few tensors. On a GPU such steps then run as one CUDA graph.
class Forward {
 public:
  Forward(const model::Model& model, int64_t chunk) : model_(model), chunk_(chunk) {}

  // Runs all inputs through the model together, so that each weight is read once.
  // Returns the output of each input's last token: [inputs, hidden_size].
  Tensor run(std::span<const BatchInput> inputs);

 private:
  // What differs between two passes. See model::Rows.
  struct PassTensors {
    Tensor tokens;
    Tensor positions;
    Tensor lengths;
    Tensor outputs;
    Tensor step{};  // see NewEntries::step
  };

  [[nodiscard]] PassTensors tensors_of(std::span<const BatchInput> inputs) const;
  [[nodiscard]] Tensor run_layers(std::span<const BatchInput> inputs,
                                  const PassTensors& pass) const;
  // How many steps like this one a CUDA graph could run, this one included.
  int64_t capturable_steps(std::span<const BatchInput> inputs);
  Tensor run_graph(std::span<const BatchInput> inputs, PassTensors pass);

  const model::Model& model_;
  int64_t chunk_;
  std::vector<const SequenceCache*> last_batch_;
  int64_t steps_to_wait_ = 0;
  PassTensors captured_;
  std::optional<kernels::CudaGraph> graph_;
};

}  // namespace kvbench::engine
