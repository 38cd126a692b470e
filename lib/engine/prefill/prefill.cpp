#include "engine/prefill/prefill.h"

#include "base/interrupt.h"
#include "engine/prefill/prefill_replay.h"
#include "model/rope.h"

namespace kvbench {
namespace {

// Of the last layer only the last token's output is ever read.
Tensor attend_last_token(const LayerTensors& tensors, const LayerSpec& spec) {
  const Queries last{tensors.queries.slice(0, -1), tensors.positions[0].slice(0, -1),
                     spec.attention_scale, spec.sliding_window};
  const AttentionJob job{.cache = KeyValues::dense(tensors.keys, tensors.values, tensors.positions),
                         .readers = {{0, 1}},
                         .order = KeyOrder::kLatest};
  Attention attention(last);
  attend(last, {&job, 1}, attention);
  return attention.output;
}

}  // namespace

Tensor prefill(const Model& model, std::span<const Token> tokens, const PrefillOptions& options,
               const LayerVisitor& visit) {
  const int64_t count = std::ssize(tokens);
  const Tensor positions = at::arange(count, model.options().dtype(at::kInt));
  LayerRotations rotations(positions,
                           positions.new_full({1}, std::max(count, options.context_tokens)));
  Tensor hidden = model.embed(to_tensor(tokens, positions.device()));
  PrefillReplay replay(model, tokens, options.chunk);
  LayerView::Statistics wanted;
  for (int64_t index = 0; index < model.layers(); ++index) {
    check_interrupt();
    const LayerSpec& spec = model.manifest().layers[index];
    const Rotation& rotation = rotations.of(spec.rope);
    const Projection projected = model.project(index, hidden, options.chunk);
    const LayerTensors tensors{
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
    LayerView layer(
        {index, model.layers(), &spec, &model.tokenizer(), options.seed, options.context_tokens,
         [&model, index] { return model.output_projection(index); }, options.question_tokens,
         /*first_head=*/0, count_pressed(model.manifest(), index), count_pressed(model.manifest())},
        tensors);
    // What presses asked of one layer they will ask of the next.
    layer.expect(wanted);
    auto full = std::make_shared<const RaggedCache>(
        KeyValues::dense(tensors.keys, tensors.values, tensors.positions));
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

}  // namespace kvbench
