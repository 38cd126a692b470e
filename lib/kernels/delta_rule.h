#pragma once

#include <span>

#include "kernels/tensor.h"

// The gated delta rule (arXiv 2412.06464), which takes the place of attention in a recurrent layer.
// Each value head has a matrix S. A token makes it exp(log_decay) * S, then adds
// rate * k (v - S'k)', and gives S'q.
namespace kvbench::kernels {

// All that one layer remembers of one sequence. A pass replaces these tensors and never writes to
// them, so a copy of the state is independent and costs nothing.
struct DeltaState {
  Tensor last_inputs;  // [filter width - 1, channels]
  Tensor matrices;     // float32 [value heads, key_dim, value_dim]
};

// What a layer makes of each token alone.
struct DeltaRows {
  // [rows, channels]: all queries, then all keys, then all values, before the convolution.
  Tensor inputs;
  Tensor log_decays;  // float32 [rows, value heads]
  Tensor rates;       // the same
};

// Consecutive rows that continue one sequence.
struct DeltaSpan {
  int64_t rows;
  DeltaState* state;
};

// Convolves each sequence's inputs with `filters` [filter width, channels], applies the rule and
// advances the states. The spans cover all rows in order. -> float32 [rows, value heads, value_dim]
Tensor delta_rule(const DeltaRows& rows, const Tensor& filters, std::span<const DeltaSpan> spans);

// The operands of the rule, in float32, for sequences that have equally many rows.
struct DeltaOperands {
  Tensor queries;     // [sequences, rows, key heads, key_dim]
  Tensor keys;        // the same
  Tensor values;      // [sequences, rows, value heads, value_dim]
  Tensor log_decays;  // [sequences, rows, value heads]
  Tensor rates;       // the same
};

// Three forms of the rule. Each replaces every sequence's matrices, and gives outputs shaped like
// the values. The first is the reference, and the second needs far fewer launches for many rows.
Tensor delta_by_token(const DeltaOperands& operands, std::span<Tensor> matrices);
Tensor delta_by_chunk(const DeltaOperands& operands, std::span<Tensor> matrices);
#ifdef KVBENCH_HIGHWAY
Tensor delta_on_cpu(const DeltaOperands& operands, std::span<Tensor> matrices);
#endif

}  // namespace kvbench::kernels
