#include "engine/forward.h"

#include "base/interrupt.h"
#include "engine/failure.h"
#include "model/rope.h"

namespace kvbench {
namespace {

// Only a policy or a trace looks at a pass's own rows, and views are not free.
bool is_watched(const BatchInput& input, const LayerState& layer) {
  return layer.policy() != nullptr || input.trace != nullptr;
}

Tensor attend_batch(std::span<const BatchInput> inputs, int64_t index, const Projection& projected,
                    const Rotation& rotation, const Queries& queries) {
  NewEntries entries{rotation.apply(projected.keys), projected.values.contiguous()};
  std::vector<LayerState*> layers;
  std::vector<Pass> passes;
  for (const BatchInput& input : inputs) {
    LayerState& layer = *layers.emplace_back(&input.cache->layers()[index]);
    entries.first_row += entries.count;
    entries.count = std::ssize(input.tokens);
    entries.first_position = input.cache->next_position();
    Pass& pass = passes.emplace_back(input.tokens, entries, input.generated);
    if (is_watched(input, layer)) {
      pass.queries = queries.vectors.narrow(0, entries.first_row, entries.count);
      pass.raw_queries = projected.queries.narrow(0, entries.first_row, entries.count);
    }
    unless_failed(*input.error, [&] { layer.admit(pass, projected.keys); });
  }
  const Attention attention = attend_layer(layers, passes, queries);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Pass& pass = passes[i];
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

Tensor forward(const Model& model, std::span<const BatchInput> inputs, int64_t chunk) {
  Tokens tokens;
  std::vector<int32_t> position_list;
  std::vector<int64_t> last_rows;
  for (const BatchInput& input : inputs) {
    auto position = static_cast<int32_t>(input.cache->next_position());
    for (const Token token : input.tokens) {
      tokens.push_back(token);
      position_list.push_back(position++);
    }
    last_rows.push_back(std::ssize(tokens) - 1);
  }
  const Tensor positions = to_tensor(position_list, model.options().device());
  LayerRotations rotations(positions);

  Tensor hidden = model.embed(tokens);
  for (int64_t index = 0; index < model.layers(); ++index) {
    check_interrupt();
    const LayerSpec& spec = model.manifest().layers[index];
    const Rotation& rotation = rotations.of(spec.rope);
    const Projection projected = model.project(index, hidden, chunk);
    const Queries queries{rotation.apply(projected.queries).to(at::kFloat), positions,
                          spec.attention_scale, spec.sliding_window};
    Tensor attention = attend_batch(inputs, index, projected, rotation, queries);
    if (index + 1 == model.layers()) {
      const Tensor rows = to_tensor(last_rows, hidden.device());
      hidden = hidden.index_select(0, rows);
      attention = attention.index_select(0, rows);
    }
    hidden = model.finish(index, hidden, attention, chunk);
  }
  for (const BatchInput& input : inputs) input.cache->advance(std::ssize(input.tokens));
  return hidden;
}

}  // namespace kvbench
