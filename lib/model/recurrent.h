#pragma once

#include <map>
#include <span>

#include "model/model.h"

namespace kvbench::model {

// What the recurrent layers remember of one sequence, by their index. It is empty before the first
// token. A copy goes on independently, and shares the tensors until its next pass.
using RecurrentState = std::map<int64_t, kernels::DeltaState>;

// Consecutive rows of a pass that continue one sequence, and the state that they advance.
struct SequenceRows {
  int64_t count;
  RecurrentState* state;
};

// hidden [rows, hidden_size] -> the same, at most `chunk` rows at a time. The sequences cover all
// rows in order.
Tensor run_recurrent_layer(const Model& model, int64_t index, const Tensor& hidden,
                           std::span<const SequenceRows> sequences, int64_t chunk);

}  // namespace kvbench::model
