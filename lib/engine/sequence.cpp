#include "engine/sequence.h"

#include "engine/decode/batch.h"
#include "engine/failure.h"
#include "engine/measure/phase_clock.h"

namespace kvbench::engine {

Sequence::Sequence(const model::Model& model, const Compression& compression, int64_t chunk,
                   int64_t planned_tokens)
    : state_{&model,
             compression.cell().press.press,
             chunk,
             planned_tokens,
             compression.error(),
             compression.notes()} {}

Sequence Sequence::prefill(const model::Model& model, std::span<const Token> context,
                           Compression compression, const PrefillOptions& options,
                           int64_t planned_tokens, PhaseSeconds* phases) {
  if (!compression.error().empty()) return {model, compression, options.chunk, planned_tokens};
  const int64_t tokens = std::ssize(context);
  const presses::ChunkedPrefill chunks = compression.chunks(model.manifest(), tokens);
  const int64_t first_tokens = chunks.first_tokens;
  planned_tokens += tokens - first_tokens;

  FullLayers full;
  Memories memories;
  std::string edit_error;
  PhaseClock clock(phases, model.devices());
  const auto compress = [&](presses::LayerView& layer,
                            std::shared_ptr<const cache::RaggedCache> entries) {
    clock.observe(layer, [&] { compression.observe(layer); });
    if (!compression.error().empty()) return;
    full.push_back(std::move(entries));
    clock.compact([&] {
      compression.settle();
      unless_failed(edit_error, [&] {
        compression.add_memories(full, /*compacts=*/true, planned_tokens, memories);
      });
    });
  };
  PrefillOptions first_part = options;
  first_part.store = compression.parts().prefill_store;
  first_part.wants_output = options.wants_output && first_tokens == tokens;
  const Prefilled prefilled = prefill_layers(model, context, first_tokens, first_part, compress);
  clock.finish();

  Sequence sequence(model, compression, options.chunk, planned_tokens);
  if (!edit_error.empty()) sequence.state_.error = edit_error;
  if (!sequence.error().empty()) return sequence;
  sequence.cache_ = compression.cache_of(model, std::move(memories), tokens);
  sequence.state_.output = prefilled.output;
  sequence.state_.recurrent = prefilled.recurrent;
  for (int64_t first = first_tokens; first < tokens; first += chunks.chunk) {
    sequence.append(context.subspan(first, std::min(chunks.chunk, tokens - first)));
  }
  return sequence;
}

void Sequence::enqueue(std::span<const Token> tokens, bool generated) {
  if (tokens.empty() || !cache_) return;
  state_.room -= std::ssize(tokens);
  TORCH_CHECK(state_.room >= 0, "a sequence got more tokens than were planned at its prefill");
  const size_t size = tokens.size() > 1 && cache_->takes_single_tokens() ? 1 : tokens.size();
  for (; !tokens.empty(); tokens = tokens.subspan(size)) {
    state_.waiting.push_back({{tokens.begin(), tokens.begin() + size}, generated});
  }
}

void Sequence::drop_stop_id() {
  auto& waiting = state_.waiting;
  if (waiting.empty() || !waiting.back().generated) return;
  if (std::ranges::count(state_.model->manifest().stop_ids, waiting.back().tokens[0]) > 0) {
    waiting.pop_back();
  }
}

void Sequence::start_turn(bool recompresses) {
  unless_failed(state_.error, [&] { cache().start_turn(recompresses); });
}

Outcome Sequence::generate(Generation generation) {
  Outcome answer;
  Batch batch;
  batch.generate(*this, std::move(generation),
                 [&](Outcome outcome) { answer = std::move(outcome); });
  batch.run();
  return answer;
}

Sequence Sequence::fork() const {
  Sequence other(state_);
  if (cache_) other.cache_ = cache_->fork();
  return other;
}

}  // namespace kvbench::engine
