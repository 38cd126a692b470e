#include "engine/measure/rehearsal.h"

#include "base/errors.h"
#include "base/interrupt.h"
#include "engine/decode/forward.h"

namespace kvbench::engine {

void Rehearsal::pass(SequenceCache& cache, int64_t tokens, bool generated) const {
  const presses::LayerTensors& context = context_.tensors();
  const model::LayerSpec& spec = cache.memories()[0]->spec();
  const int64_t count = cache.takes_single_tokens() ? 1 : tokens;
  for (; tokens > 0; tokens -= count) {
    check_interrupt();
    const int64_t first = cache.next_position();
    const Tensor positions = at::arange(first, first + count, context.positions.options());
    const Tensor rows = positions.remainder(context_.tokens());
    const auto by_row = [&](const Tensor& by_head) {
      return by_head.transpose(0, 1).index_select(0, rows);
    };
    const model::Projected projected{
        .layer = 0,
        .spec = spec,
        .raw = {context.hidden.index_select(0, rows), context.raw_queries.index_select(0, rows),
                by_row(context.raw_keys), by_row(context.values)},
        .keys = by_row(context.keys),
        .queries = model::queries_in(spec, context.queries.index_select(0, rows), positions)};
    const Tokens ids(count, context.token_ids.back());
    std::string error;
    attend_batch(std::array{BatchInput{
                     .cache = &cache, .tokens = ids, .generated = generated, .error = &error}},
                 projected);
    if (!error.empty()) throw RunError("{}", error);
    hold_vote(cache.memories());
    cache.advance(count);
  }
}

int64_t Rehearsal::answer(SequenceCache& cache, int64_t tokens) const {
  const LayerMemory& memory = *cache.memories()[0];
  int64_t most = memory.entries();
  int64_t fullest = 0;
  // A policy with a budget repeats itself once it has evicted twice. A store that codes groups of
  // tokens has a longer cycle of its own.
  constexpr int64_t kStepsOfStore = 256;
  const int64_t least = has_store_ ? kStepsOfStore : 0;
  for (int64_t step = 1, evictions = 0; step <= tokens && (evictions < 2 || step <= least);
       ++step) {
    const int64_t before = memory.entries();
    pass(cache, 1, /*generated=*/true);
    if (memory.entries() <= before) ++evictions;
    if (memory.entries() > most) std::tie(most, fullest) = std::pair{memory.entries(), step};
  }
  return fullest;
}

int64_t Rehearsal::bytes(const PressedLayer& layer, bool at_any_moment) const {
  const int64_t tokens = context_.tokens();
  Memories memories;
  memories.push_back(make_memory(layer, /*compacts=*/false,
                                 tokens - chunks_.first_tokens + request_.planned_tokens()));
  SequenceCache cache(model_, std::move(memories),
                      std::make_shared<KeptSet>(std::vector{layer.kept}), tokens,
                      /*spans_layers=*/false);
  while (cache.next_position() < tokens) {
    pass(cache, std::min(chunks_.chunk, tokens - cache.next_position()));
  }
  if (!at_any_moment) return cache.bytes();
  pass(cache, std::ssize(request_.question));
  int64_t most = dialogue(cache.fork(), [](int64_t fullest) { return fullest; });
  if (!request_.keeps_answers || request_.turns() == 1) return most;
  // A kept answer may end at any step. It is worst if the next prompt finds the cache full, or
  // stays in a policy's buffer until it is full, or if several prompts come between two evictions.
  most = std::max(most, dialogue(cache.fork(), [](int64_t fullest) { return fullest - 1; }));
  return std::max(most, dialogue(cache.fork(), [](int64_t) { return int64_t{1}; }));
}

int64_t Rehearsal::dialogue(SequenceCache cache, int64_t (*steps)(int64_t)) const {
  int64_t most = 0;
  for (int64_t turn = 0;; ++turn) {
    const bool is_last = turn + 1 == request_.turns();
    // The last token of an answer goes through the model only if the answer is kept.
    const bool is_kept = request_.keeps_answers && !is_last;
    SequenceCache fork = cache.fork();
    const int64_t fullest =
        answer(fork, request_.decoding_of(turn).most_tokens() - (is_kept ? 0 : 1));
    most = std::max(most, fork.most_held_bytes());
    if (is_last) return most;
    for (int64_t step = 0; is_kept && step < steps(fullest); ++step)
      pass(cache, 1, /*generated=*/true);
    const LaterTurn& next = request_.later_turns[turn];
    const int64_t closing = request_.recompress ? next.closing : 0;
    pass(cache, closing);
    cache.start_turn(request_.recompress);
    pass(cache, std::ssize(next.prompt) - closing);
  }
}

}  // namespace kvbench::engine
