#include "engine/prefill/prefill.h"

#include <map>
#include <string>

#include "engine/prefill/replay.h"
#include "model/layer.h"

namespace kvbench::engine {
namespace {

presses::LayerPlace place_of(const model::Model& model, int64_t layer, int64_t context_tokens,
                             const PrefillOptions& options) {
  const model::Manifest& manifest = model.manifest();
  return {.index = layer,
          .layers = model.layers(),
          .spec = &manifest.layers[layer],
          .tokenizer = &model.tokenizer(),
          .seed = options.seed,
          .context_tokens = context_tokens,
          .output_projection = [&model, layer] { return model.output_projection(layer); },
          .question_tokens = options.question_tokens,
          .pressed_index = presses::count_pressed(manifest, layer),
          .pressed_layers = presses::count_pressed(manifest),
          .bundle = &model.bundle(),
          .model = &model};
}

presses::LayerTensors tensors_of(const model::Projected& rows, std::span<const Token> tokens,
                                 presses::Replay& replay) {
  return {.keys = rows.keys.transpose(0, 1).contiguous(),
          .values = rows.raw.values.transpose(0, 1).clone(at::MemoryFormat::Contiguous),
          .positions = rows.queries.positions.repeat({rows.keys.size(1), 1}),
          .queries = rows.queries.vectors,
          .raw_queries = rows.raw.queries,
          .next_position = std::ssize(tokens),
          .observing = std::ssize(tokens),
          .token_ids = tokens,
          .hidden = rows.raw.normed,
          .raw_keys = rows.raw.keys.transpose(0, 1),
          .replay = &replay};
}

// A layer's full cache. If a store codes it, `tensors` gets the entries as they are decoded.
cache::RaggedCache stored(presses::LayerTensors& tensors, const presses::LayerPlace& place,
                          const PrefillOptions& options) {
  cache::RaggedCache full(
      kernels::KeyValues::dense(tensors.keys, tensors.values, tensors.positions));
  if (!options.store || !place.spec->pressed) return full;
  if (const auto store = options.store(place, tensors.keys.size(2))) {
    full.recode(*store);
    const kernels::KeyValues decoded = full.read();
    tensors.keys = decoded.keys.view_as(tensors.keys);
    tensors.values = decoded.values.view_as(tensors.values);
    tensors.raw_keys.reset();
  }
  return full;
}

Tensor attend_last_token(kernels::Queries queries, const kernels::KeyValues& entries) {
  queries.vectors = queries.vectors.slice(0, -1);
  queries.positions = queries.positions.slice(0, -1);
  const kernels::AttentionCall call{
      .cache = entries, .ranges = {{0, 1}}, .order = kernels::KeyOrder::kLatest};
  kernels::Attention attention(queries);
  kernels::attend(queries, {&call, 1}, attention);
  return attention.output;
}

}  // namespace

Prefilled prefill_layers(const model::Model& model, std::span<const Token> context, int64_t count,
                         const PrefillOptions& options, const LayerVisitor& visit) {
  const std::span<const Token> tokens = context.first(count);
  const Tensor positions = at::arange(count, at::kInt);
  model::RecurrentState recurrent;
  model::Rows rows{.positions = positions,
                   .lengths = positions.new_full({1}, std::ssize(context)),
                   .chunk = options.chunk,
                   .outputs = positions.new_full({1}, count - 1, at::kLong),
                   .sequences = {{count, &recurrent}}};
  PrefillReplay replay(model, recurrent, count, options.chunk);
  presses::LayerView::Statistics wanted;
  const auto constants = std::make_shared<std::map<std::string, Tensor>>();
  const auto show_and_attend = [&](const model::Projected& projected) {
    presses::LayerTensors tensors = tensors_of(projected, tokens, replay);
    tensors.constants = constants;
    const presses::LayerPlace place =
        place_of(model, projected.layer, std::ssize(context), options);
    auto full = std::make_shared<const cache::RaggedCache>(stored(tensors, place, options));
    const auto entries = kernels::KeyValues::dense(tensors.keys, tensors.values, tensors.positions);
    presses::LayerView layer(place, tensors);
    replay.show(full);
    // What presses asked of one layer they will ask of the next.
    layer.expect(wanted);
    visit(layer, std::move(full));
    wanted = layer.wanted();
    if (options.first_layer_only) return Tensor();
    if (!projected.wanted.defined()) return layer.attention().output;
    return options.wants_output ? attend_last_token(projected.queries, entries) : Tensor();
  };
  Tensor hidden = model.embed(to_tensor(tokens));
  for (int64_t layer = 0; layer < model.layers() && hidden.defined(); ++layer) {
    hidden = model::run_layer(model, layer, hidden, rows, show_and_attend);
  }
  return {hidden, recurrent};
}

}  // namespace kvbench::engine
