#include "engine/prefill/prefill_replay.h"

#include "base/errors.h"
#include "base/interrupt.h"
#include "kernels/attention.h"
#include "model/rope.h"

namespace kvbench::engine {

const presses::Replayed& PrefillReplay::run(const Tokens& tokens) {
  Track& track = tracks_[tokens];
  if (!track.input.defined()) {
    track = enter(0, model_.embed(to_tensor(tokens, model_.options().device())));
  }
  while (track.layer + 1 < std::ssize(layers_)) track = enter(track.layer + 1, output_of(track));
  return track.shown;
}

PrefillReplay::Track PrefillReplay::enter(int64_t layer, const Tensor& input) const {
  check_interrupt();
  const int64_t first = std::ssize(context_);
  const Tensor positions =
      at::arange(first, first + input.size(0), model_.options().dtype(at::kInt));
  const model::Rotation rotation(model_.manifest().layers[layer].rope, positions);
  const model::Projection projected = model_.project(layer, input, chunk_);
  return {.layer = layer,
          .input = input,
          .values = projected.values.transpose(0, 1).clone(at::MemoryFormat::Contiguous),
          .shown = {.queries = rotation.apply(projected.queries).to(at::kFloat),
                    .keys = rotation.apply(projected.keys).transpose(0, 1).contiguous(),
                    .positions = positions,
                    .hidden = projected.normed}};
}

Tensor PrefillReplay::output_of(const Track& track) const {
  const std::shared_ptr<const cache::RaggedCache> context = layers_[track.layer].lock();
  if (!context) throw RunError("a replay needs the full cache, so its press must span layers");
  const model::LayerSpec& spec = model_.manifest().layers[track.layer];
  const presses::Replayed& rows = track.shown;
  const kernels::Queries queries{rows.queries, rows.positions, spec.attention_scale,
                                 spec.sliding_window};
  const kernels::QueryRange all{0, rows.positions.numel()};
  const kernels::AttentionJob own{
      .cache = kernels::KeyValues::dense(rows.keys, track.values, rows.positions),
      .ranges = {all},
      .order = kernels::KeyOrder::kPrefill};
  const kernels::AttentionJob earlier{
      .cache = context->read(), .ranges = {all}, .order = kernels::KeyOrder::kEarlier};
  kernels::Attention attention(queries);
  kernels::attend(queries, {&own, 1}, attention);
  kernels::attend(queries, {&earlier, 1}, attention);
  return model_.finish(track.layer, track.input, attention.output, chunk_);
}

text::Framing PrefillReplay::framing() const {
  const model::Bundle& bundle = model_.bundle();
  const text::Framing& chat = bundle.framing(/*chat_template=*/true, /*thinking=*/false);
  Tokens head = bundle.tokenizer().encode(chat.head);
  if (!head.empty()) head.pop_back();  // which may have merged with the text after it
  const bool is_chat =
      bundle.has_chat_template() && std::ranges::mismatch(head, context_).in1 == head.end();
  return is_chat ? chat : text::Framing{.head = "", .tail = "\n"};
}

}  // namespace kvbench::engine
