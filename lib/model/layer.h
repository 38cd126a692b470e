#pragma once

#include <functional>

#include "kernels/attention.h"
#include "model/model.h"
#include "model/rope.h"

namespace kvbench::model {

// The tokens of one pass through the layers. They may belong to any number of sequences.
struct Rows {
  Tensor positions;   // int32 [rows]
  Tensor lengths{};   // of each row's sequence after the pass; see RopeSpec::switch_length
  int64_t chunk = 0;  // the most rows in one call of the bundle
  // int64: the rows whose output is read after the last layer. If undefined, all are.
  Tensor outputs{};
  LayerRotations rotations{positions, lengths};
};

// What a layer hands to its memory.
struct Projected {
  int64_t layer;
  const LayerSpec& spec;
  Projection raw;            // before RoPE
  Tensor keys;               // [rows, kv heads, head_dim], after RoPE
  kernels::Queries queries;  // after RoPE
  Tensor wanted;             // int64: the rows whose attention is needed. If undefined, all are.
};

// Stores the rows' keys and values as it sees fit, and gives the attention of the wanted rows as
// [rows, query heads, head_dim]. It may give none if it knows that the layer's output is not
// needed.
using Attend = std::function<Tensor(const Projected&)>;

// The only place that runs a layer: hidden [rows, hidden_size] -> [wanted rows, hidden_size].
Tensor run_layer(const Model& model, int64_t layer, const Tensor& hidden, Rows& rows,
                 const Attend& memory);

// The causal attention of one sequence's rows over their own keys alone.
kernels::Attention self_attention(const Projected& projected);

}  // namespace kvbench::model
