#include "model/recurrent.h"

#include "base/interrupt.h"

namespace kvbench::model {
namespace {

kernels::DeltaState empty_state(const RecurrentSpec& spec, const Tensor& hidden) {
  return {hidden.new_zeros({spec.filter_width - 1, spec.channels()}),
          hidden.new_zeros({spec.value_heads, spec.key_dim, spec.value_dim}, at::kFloat)};
}

}  // namespace

Tensor run_recurrent_layer(const Model& model, int64_t index, const Tensor& hidden,
                           std::span<const SequenceRows> sequences, int64_t chunk) {
  std::vector<Tensor> outputs;
  for (int64_t first = 0; first < hidden.size(0); first += chunk) {
    check_interrupt();
    std::vector<kernels::DeltaSpan> spans;
    int64_t end = 0;
    for (const SequenceRows& sequence : sequences) {
      const int64_t begin = std::exchange(end, end + sequence.count);
      const int64_t rows = std::min(end, first + chunk) - std::max(begin, first);
      if (rows <= 0) continue;
      kernels::DeltaState& state = (*sequence.state)[index];
      if (!state.matrices.defined()) state = empty_state(model.manifest().recurrent, hidden);
      spans.push_back({rows, &state});
    }
    TORCH_CHECK(end == hidden.size(0), "a recurrent layer needs the sequence of each row");
    const Tensor part = hidden.slice(0, first, first + chunk);
    const RecurrentProjection projected = model.project_recurrent(index, part);
    const Tensor mixed = kernels::delta_rule(projected.rows, projected.filters, spans);
    outputs.push_back(model.finish_recurrent(index, part, mixed, projected.gates));
  }
  return outputs.size() == 1 ? outputs[0] : at::cat(outputs);
}

}  // namespace kvbench::model
