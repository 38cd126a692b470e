#include "engine/prefill/prefill.h"

#include "base/interrupt.h"
#include "engine/prefill/prefill_replay.h"
#include "model/rope.h"

namespace kvbench::engine {
namespace {

// Of the last layer only the last token's output is ever read.
Tensor attend_last_token(const presses::LayerTensors& tensors, const model::LayerSpec& spec) {
  const kernels::Queries last{tensors.queries.slice(0, -1), tensors.positions[0].slice(0, -1),
                              spec.attention_scale, spec.sliding_window};
  const kernels::AttentionJob job{
      .cache = kernels::KeyValues::dense(tensors.keys, tensors.values, tensors.positions),
      .ranges = {{0, 1}},
      .order = kernels::KeyOrder::kLatest};
  kernels::Attention attention(last);
  kernels::attend(last, {&job, 1}, attention);
  return attention.output;
}

}  // namespace

Tensor prefill(const model::Model& model, std::span<const Token> tokens,
               const PrefillOptions& options, const LayerVisitor& visit) {
  const int64_t count = std::ssize(tokens);
  const Tensor positions = at::arange(count, model.options().dtype(at::kInt));
  model::LayerRotations rotations(positions,
                                  positions.new_full({1}, std::max(count, options.context_tokens)));
  Tensor hidden = model.embed(to_tensor(tokens, positions.device()));
  PrefillReplay replay(model, tokens, options.chunk);
  presses::LayerView::Statistics wanted;
  for (int64_t index = 0; index < model.layers(); ++index) {
    check_interrupt();
    const model::LayerSpec& spec = model.manifest().layers[index];
    const model::Rotation& rotation = rotations.of(spec.rope);
    const model::Projection projected = model.project(index, hidden, options.chunk);
    const presses::LayerTensors tensors{
        .keys = rotation.apply(projected.keys).transpose(0, 1).contiguous(),
        .values = projected.values.transpose(0, 1).clone(at::MemoryFormat::Contiguous),
        .positions = positions.repeat({projected.keys.size(1), 1}),
        .queries = rotation.apply(projected.queries).to(at::kFloat),
        .raw_queries = projected.queries,
        .next_position = count,
        .observing = count,
        .token_ids = tokens,
        .hidden = projected.normed,
        .raw_keys = projected.keys.transpose(0, 1),
        .replay = &replay};
    presses::LayerView layer(
        {index, model.layers(), &spec, &model.tokenizer(), options.seed, options.context_tokens,
         [&model, index] { return model.output_projection(index); }, options.question_tokens,
         /*first_head=*/0, presses::count_pressed(model.manifest(), index),
         presses::count_pressed(model.manifest())},
        tensors);
    // What presses asked of one layer they will ask of the next.
    layer.expect(wanted);
    auto full = std::make_shared<const cache::RaggedCache>(
        kernels::KeyValues::dense(tensors.keys, tensors.values, tensors.positions));
    replay.show(full);
    visit(layer, std::move(full));
    wanted = layer.wanted();

    if (index + 1 < model.layers()) {
      hidden = model.finish(index, hidden, layer.attention().output, options.chunk);
    } else if (options.wants_output) {
      return model.finish(index, hidden.slice(0, -1), attend_last_token(tensors, spec), 1);
    }
  }
  return {};
}

}  // namespace kvbench::engine
