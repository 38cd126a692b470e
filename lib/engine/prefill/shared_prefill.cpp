#include "engine/prefill/shared_prefill.h"

#include "engine/failure.h"

namespace kvbench::engine {

SharedPrefill::SharedPrefill(const model::Model& model, std::span<const Token> context,
                             const PrefillOptions& options,
                             std::span<Compression* const> compressions)
    : model_(model), context_tokens_(std::ssize(context)), chunk_(options.chunk) {
  prefilled_ = prefill_layers(
      model, context, context_tokens_, options,
      [&](presses::LayerView& layer, std::shared_ptr<const cache::RaggedCache> full) {
        Compression::observe(compressions, layer);
        full_.push_back(std::move(full));
      });
  Compression::settle(compressions);
}

Sequence SharedPrefill::start(const Compression& compression, int64_t planned_tokens) const {
  Sequence sequence(model_, compression, chunk_, planned_tokens);
  FullLayers full = full_;
  Memories memories;
  // The press's edits run here, and may fail.
  unless_failed(sequence.state_.error, [&] {
    compression.add_memories(full, /*compacts=*/false, planned_tokens, memories);
  });
  if (!sequence.error().empty()) return sequence;
  sequence.cache_ = compression.cache_of(model_, std::move(memories), context_tokens_);
  sequence.state_.output = prefilled_.output;
  sequence.state_.recurrent = prefilled_.recurrent;
  return sequence;
}

}  // namespace kvbench::engine
