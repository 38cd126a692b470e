#pragma once

#include <functional>
#include <optional>

#include "kernels/attention.h"
#include "model/model.h"
#include "model/recurrent.h"
#include "model/rope.h"

namespace kvbench::model {

// The tokens of one pass through the layers. They may belong to any number of sequences. The
// tensors are on the host, or else on the model's only device.
struct Rows {
  Tensor positions;   // int32 [rows]
  Tensor lengths{};   // of each row's sequence after the pass; see RopeSpec::switch_length
  int64_t chunk = 0;  // the most rows in one call of the bundle
  // int64: the rows whose output is read after the last layer. If undefined, all are.
  Tensor outputs{};
  std::vector<SequenceRows> sequences{};  // Only recurrent layers need to know them.

  // What run_layer has sent to the device of the latest layer.
  struct Sent {
    Tensor positions;
    Tensor outputs;
    LayerRotations rotations;
  };
  std::optional<Sent> sent{};
};

// Queries [rows, query heads, head_dim] in float32, with all that a layer's attention needs of it.
kernels::Queries queries_in(const LayerSpec& spec, Tensor vectors, Tensor positions);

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

// The only place that runs a layer, and the recurrent layers before it.
// hidden [rows, hidden_size] on any device -> [wanted rows, hidden_size] on the layer's device
Tensor run_layer(const Model& model, int64_t layer, Tensor hidden, Rows& rows,
                 const Attend& memory);

// The causal attention of one sequence's rows over their own keys alone.
kernels::Attention self_attention(const Projected& projected);

}  // namespace kvbench::model
