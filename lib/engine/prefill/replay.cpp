#include "engine/prefill/replay.h"

#include "base/errors.h"
#include "model/layer.h"

namespace kvbench::engine {

const presses::Replayed& PrefillReplay::run(const Tokens& tokens) {
  Progress& progress = replays_[tokens];
  if (progress.next_layer == 0) {
    progress.hidden = model_.embed(to_tensor(tokens));
  }
  while (progress.next_layer < std::ssize(layers_)) run_next_layer(progress);
  return progress.last;
}

void PrefillReplay::run_next_layer(Progress& progress) const {
  const std::shared_ptr<const cache::RaggedCache> context = layers_[progress.next_layer].lock();
  if (!context) throw RunError("a replay needs the full cache, so its press must span layers");
  const int64_t count = progress.hidden.size(0);
  model::RecurrentState discarded = recurrent_;
  model::Rows rows{.positions = at::arange(context_tokens_, context_tokens_ + count, at::kInt),
                   .chunk = chunk_,
                   .sequences = {{count, &discarded}}};
  const auto attend = [&](const model::Projected& projected) {
    progress.last = {.queries = projected.queries.vectors,
                     .keys = projected.keys.transpose(0, 1).contiguous(),
                     .positions = projected.queries.positions,
                     .hidden = projected.raw.normed};
    if (projected.layer + 1 == model_.layers()) return Tensor();
    kernels::Attention attention = model::self_attention(projected);
    const kernels::AttentionCall earlier{
        .cache = context->read(), .ranges = {{0, count}}, .order = kernels::KeyOrder::kEarlier};
    kernels::attend(projected.queries, {&earlier, 1}, attention);
    return attention.output;
  };
  progress.hidden = model::run_layer(model_, progress.next_layer, progress.hidden, rows, attend);
  ++progress.next_layer;
}

}  // namespace kvbench::engine
