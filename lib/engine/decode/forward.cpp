#include "engine/decode/forward.h"

#include "engine/failure.h"
#include "kernels/gpu_log.h"

namespace kvbench::engine {
namespace {

// Capturing a CUDA graph costs about two steps, so it pays only if this many can follow.
constexpr int64_t kLeastCapturedSteps = 8;
// A finished sequence changes the batch, which invalidates its CUDA graph. Others are likely to
// finish soon after it, so the next capture waits this long.
constexpr int64_t kStepsAfterChange = 4;

}  // namespace

Tensor attend_batch(std::span<const BatchInput> inputs, const model::Projected& rows,
                    const Tensor& step) {
  const auto memory_of = [&](const BatchInput& input) -> LayerMemory& {
    return *input.cache->memories()[rows.layer];
  };
  // Slicing a tensor is not free, so a pass gets its own rows only if someone will look at them.
  const auto is_watched = [&](const BatchInput& input) {
    return memory_of(input).watches_passes() || input.trace != nullptr;
  };
  if (!rows.keys.is_cpu()) {
    cache::Clearing clearing;
    for (const BatchInput& input : inputs)
      memory_of(input).prepare(std::ssize(input.tokens), clearing);
    clearing.moves.run();
  }
  kernels::RowMoves appends;
  cache::NewEntries entries{.keys = rows.keys,
                            .values = rows.raw.values.contiguous(),
                            .positions = rows.queries.positions,
                            .deferred = &appends,
                            .step = step};
  std::vector<presses::Pass> passes;
  for (const BatchInput& input : inputs) {
    entries.first_row += entries.count;
    entries.count = std::ssize(input.tokens);
    entries.first_position = input.cache->next_position();
    presses::Pass& pass = passes.emplace_back(input.tokens, entries, input.generated);
    if (is_watched(input)) {
      pass.queries = rows.queries.vectors.narrow(0, entries.first_row, entries.count);
      pass.raw_queries = rows.raw.queries.narrow(0, entries.first_row, entries.count);
      pass.raw_keys = rows.raw.keys;
      pass.hidden = rows.raw.normed.narrow(0, entries.first_row, entries.count);
    }
    unless_failed(*input.error, [&] { memory_of(input).admit(pass); });
    pass.entries.deferred = nullptr;
  }
  appends.run();

  BatchAttention reads(rows.queries);
  for (size_t i = 0; i < inputs.size(); ++i) memory_of(inputs[i]).attend(passes[i], reads);
  const kernels::Attention attention = reads.run();

  BatchRounding rounding;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const BatchInput& input = inputs[i];
    presses::Pass& pass = passes[i];
    if (is_watched(input)) {
      pass.log_sum_exp =
          attention.log_sum_exp.narrow(0, pass.entries.first_row, pass.entries.count);
    }
    unless_failed(*input.error, [&] {
      memory_of(input).update(pass);
      memory_of(input).round(pass, rounding);
    });
    if (input.trace != nullptr) input.trace->at(rows.layer).push_back(std::move(pass));
  }
  rounding.moves.run();
  return rows.wanted.defined() ? attention.output.index_select(0, rows.wanted) : attention.output;
}

Forward::PassTensors Forward::tensors_of(std::span<const BatchInput> inputs) const {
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
  // Each of several GPUs gets its own copy from the host.
  const at::Device device = model_.devices().size() > 1 ? at::kCPU : model_.options().device();
  return {to_tensor(tokens, device), to_tensor(positions, device), to_tensor(lengths, device),
          to_tensor(last_rows, device)};
}

Tensor Forward::run_layers(std::span<const BatchInput> inputs, const PassTensors& pass) const {
  model::Rows rows{pass.positions, pass.lengths, chunk_, pass.outputs};
  for (const BatchInput& input : inputs)
    rows.sequences.push_back({std::ssize(input.tokens), input.recurrent});
  const model::Attend attend = [&](const model::Projected& projected) {
    return attend_batch(inputs, projected, pass.step);
  };
  Tensor hidden = model_.embed(pass.tokens);
  for (int64_t layer = 0; layer < model_.layers(); ++layer) {
    hidden = model::run_layer(model_, layer, hidden, rows, attend);
  }
  return hidden;
}

int64_t Forward::capturable_steps(std::span<const BatchInput> inputs) {
  if (!kernels::can_capture(model_.options().device())) return 0;
  // A recurrent state moves to new tensors at each step, and a capture would advance it twice.
  const model::Manifest& manifest = model_.manifest();
  if (manifest.recurrent.layers > 0 || std::ssize(inputs) > manifest.capturable_rows) return 0;
  std::vector<const SequenceCache*> batch;
  int64_t steps = std::numeric_limits<int64_t>::max();
  for (const BatchInput& input : inputs) {
    batch.push_back(input.cache);
    if (input.tokens.size() > 1 || input.trace != nullptr) steps = 0;
    for (const auto& memory : input.cache->memories())
      steps = std::min(steps, memory->capturable_steps());
  }
  if (batch != last_batch_) steps_to_wait_ = last_batch_.empty() ? 0 : kStepsAfterChange;
  last_batch_ = std::move(batch);
  return steps_to_wait_-- > 0 ? 0 : steps;
}

Tensor Forward::run_graph(std::span<const BatchInput> inputs, PassTensors pass) {
  if (graph_) {
    captured_.tokens.copy_(pass.tokens);
    captured_.positions.copy_(pass.positions);
    captured_.lengths.copy_(pass.lengths);
    captured_.step.add_(1);
    graph_->launch();
  } else {
    pass.step = pass.outputs.new_zeros({1});
    captured_ = std::move(pass);
    try {
      graph_.emplace(model_.options().device(), [&] { return run_layers(inputs, captured_); });
    } catch (const Interrupted&) {
      throw;
    } catch (const std::exception& error) {
      // If memory was short, the engine halves the batch, which may then have room for its graph.
      if (kernels::is_device_fault(error) &&
          (inputs.size() > 1 || !kernels::is_memory_shortage(error)))
        throw;
      // The step has changed no length yet, so it can be run again. If it fails here too, the
      // capture was not to blame.
      Tensor outputs = run_layers(inputs, tensors_of(inputs));
      kernels::stop_capturing(kernels::first_line_of(error));
      return outputs;
    }
    kernels::gpu_log().used_cuda_graphs = true;
  }
  for (const BatchInput& input : inputs) {
    for (const auto& memory : input.cache->memories()) memory->count_captured_step();
  }
  return graph_->result();
}

Tensor Forward::run(std::span<const BatchInput> inputs) {
  const int64_t steps = capturable_steps(inputs);
  if (steps == 0) graph_.reset();
  Tensor outputs = graph_ || steps >= kLeastCapturedSteps ? run_graph(inputs, tensors_of(inputs))
                                                          : run_layers(inputs, tensors_of(inputs));
  for (const BatchInput& input : inputs) {
    unless_failed(*input.error, [&] { hold_vote(input.cache->memories()); });
    input.cache->advance(std::ssize(input.tokens));
  }
  return outputs;
}

}  // namespace kvbench::engine
