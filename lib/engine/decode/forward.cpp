#include "engine/decode/forward.h"

#include "base/interrupt.h"
#include "engine/failure.h"
#include "kernels/gpu_log.h"
#include "model/rope.h"

namespace kvbench::engine {
namespace {

// Recording costs about two steps.
constexpr int64_t kLeastRecordedSteps = 8;
// Where one answer has just ended, others are likely to, and each end spoils a recording.
constexpr int64_t kStepsAfterChange = 4;

// Only a policy or a trace looks at a pass's own rows, and views are not free.
bool is_watched(const BatchInput& input, const LayerState& layer) {
  return layer.policy() != nullptr || input.trace != nullptr;
}

Tensor attend_batch(std::span<const BatchInput> inputs, int64_t index,
                    const model::Projection& projected, const model::Rotation& rotation,
                    const kernels::Queries& queries, const Tensor& step) {
  kernels::RowMoves appends;
  cache::NewEntries entries{.keys = rotation.apply(projected.keys),
                            .values = projected.values.contiguous(),
                            .positions = queries.positions,
                            .deferred = &appends,
                            .step = step};
  std::vector<LayerState*> layers;
  std::vector<presses::Pass> passes;
  for (const BatchInput& input : inputs) {
    LayerState& layer = *layers.emplace_back(&input.cache->layers()[index]);
    entries.first_row += entries.count;
    entries.count = std::ssize(input.tokens);
    entries.first_position = input.cache->next_position();
    presses::Pass& pass = passes.emplace_back(input.tokens, entries, input.generated);
    if (is_watched(input, layer)) {
      pass.queries = queries.vectors.narrow(0, entries.first_row, entries.count);
      pass.raw_queries = projected.queries.narrow(0, entries.first_row, entries.count);
      pass.hidden = projected.normed.narrow(0, entries.first_row, entries.count);
    }
    unless_failed(*input.error, [&] { layer.admit(pass, projected.keys); });
    pass.entries.deferred = nullptr;
  }
  appends.run();
  const kernels::Attention attention = attend_layer(layers, passes, queries);
  for (size_t i = 0; i < inputs.size(); ++i) {
    presses::Pass& pass = passes[i];
    if (is_watched(inputs[i], *layers[i])) {
      pass.log_sum_exp =
          attention.log_sum_exp.narrow(0, pass.entries.first_row, pass.entries.count);
    }
    unless_failed(*inputs[i].error, [&] { layers[i]->update(pass); });
    if (inputs[i].trace != nullptr) inputs[i].trace->at(index).push_back(std::move(pass));
  }
  return attention.output;
}

}  // namespace

Forward::Rows Forward::rows_of(std::span<const BatchInput> inputs) const {
  Tokens tokens;
  std::vector<int32_t> positions;
  std::vector<int64_t> lengths;
  std::vector<int64_t> last_rows;
  for (const BatchInput& input : inputs) {
    auto position = static_cast<int32_t>(input.cache->next_position());
    for (const Token token : input.tokens) {
      tokens.push_back(token);
      positions.push_back(position++);
    }
    lengths.resize(tokens.size(), std::max<int64_t>(position, input.cache->context_tokens()));
    last_rows.push_back(std::ssize(tokens) - 1);
  }
  const at::Device device = model_.options().device();
  return {to_tensor(tokens, device), to_tensor(positions, device), to_tensor(lengths, device),
          to_tensor(last_rows, device)};
}

Tensor Forward::run_layers(std::span<const BatchInput> inputs, const Rows& rows) const {
  model::LayerRotations rotations(rows.positions, rows.lengths);
  Tensor hidden = model_.embed(rows.tokens);
  for (int64_t index = 0; index < model_.layers(); ++index) {
    check_interrupt();
    const model::LayerSpec& spec = model_.manifest().layers[index];
    const model::Rotation& rotation = rotations.of(spec.rope);
    const model::Projection projected = model_.project(index, hidden, chunk_);
    const kernels::Queries queries{rotation.apply(projected.queries).to(at::kFloat), rows.positions,
                                   spec.attention_scale, spec.sliding_window};
    Tensor attention = attend_batch(inputs, index, projected, rotation, queries, rows.step);
    if (index + 1 == model_.layers()) {
      hidden = hidden.index_select(0, rows.last_of_input);
      attention = attention.index_select(0, rows.last_of_input);
    }
    hidden = model_.finish(index, hidden, attention, chunk_);
  }
  return hidden;
}

int64_t Forward::steady_steps(std::span<const BatchInput> inputs) {
  if (!kernels::can_capture(model_.options().device())) return 0;
  std::vector<const SequenceCache*> batch;
  int64_t steps = std::numeric_limits<int64_t>::max();
  for (const BatchInput& input : inputs) {
    batch.push_back(input.cache);
    if (input.tokens.size() > 1 || input.trace != nullptr) steps = 0;
    for (const LayerState& layer : input.cache->layers())
      steps = std::min(steps, layer.steady_room());
  }
  if (batch != last_batch_) steps_to_wait_ = last_batch_.empty() ? 0 : kStepsAfterChange;
  last_batch_ = std::move(batch);
  return steps_to_wait_-- > 0 ? 0 : steps;
}

Tensor Forward::run_recorded(std::span<const BatchInput> inputs, Rows rows) {
  if (recording_) {
    recorded_rows_.tokens.copy_(rows.tokens);
    recorded_rows_.positions.copy_(rows.positions);
    recorded_rows_.lengths.copy_(rows.lengths);
    recorded_rows_.step.add_(1);
    recording_->replay();
  } else {
    rows.step = rows.last_of_input.new_zeros({1});
    recorded_rows_ = std::move(rows);
    try {
      recording_.emplace(model_.options().device(),
                         [&] { return run_layers(inputs, recorded_rows_); });
    } catch (const Interrupted&) {
      throw;
    } catch (const std::exception& error) {
      // A smaller batch may have room for its graph.
      if (kernels::is_device_fault(error) &&
          (inputs.size() > 1 || !kernels::is_memory_shortage(error)))
        throw;
      // The step has changed no length yet, so it can be run again. If it fails here too, the
      // capture was not to blame.
      Tensor outputs = run_layers(inputs, rows_of(inputs));
      kernels::stop_capturing(kernels::first_line_of(error));
      return outputs;
    }
    kernels::gpu_log().used_cuda_graphs = true;
  }
  for (const BatchInput& input : inputs) {
    for (LayerState& layer : input.cache->layers()) layer.count_recorded_step();
  }
  return recording_->result();
}

Tensor Forward::run(std::span<const BatchInput> inputs) {
  const int64_t steps = steady_steps(inputs);
  if (steps == 0) recording_.reset();
  Tensor outputs = recording_ || steps >= kLeastRecordedSteps
                       ? run_recorded(inputs, rows_of(inputs))
                       : run_layers(inputs, rows_of(inputs));
  for (const BatchInput& input : inputs) input.cache->advance(std::ssize(input.tokens));
  return outputs;
}

}  // namespace kvbench::engine
