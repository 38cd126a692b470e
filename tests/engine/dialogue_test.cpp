#include "support/dialogue_runs.h"
#include "support/every_press_request.h"

namespace kvbench::engine {
namespace {

Request dialogue_of(std::string_view press, bool keeps_answers, bool recompress) {
  return as_dialogue({.question = random_tokens(2, 5), .cells = {cell_of(press, 0.5)}},
                     keeps_answers, recompress);
}

std::vector<int32_t> positions_from(int32_t first, int32_t end, std::vector<int32_t> before = {}) {
  while (first < end) before.push_back(first++);
  return before;
}

}  // namespace

TEST_CASE("each turn sees the kept context and the history, with or without the model's answers") {
  const Tokens context = random_tokens(1, 60);
  for (const bool own : {false, true}) {
    const Request request = dialogue_of("adakv(knorm)", own, false);
    const auto turns = turn_answers(context, request);
    Tokens all = joined({context, request.question});
    for (size_t turn = 0; turn < turns.size(); ++turn) {
      const Outcome& outcome = turns[turn][0];
      const DensePass dense =
          dense_pass(tiny_model(), all, hiding_evicted(outcome.kept, 60, std::ssize(all)));
      CHECK(logit_error(outcome.first_logits, dense.logits[-1]) < 1e-4);
      if (turn + 1 == turns.size()) break;
      all = joined({all, own ? outcome.tokens : Tokens(), request.later_turns[turn].prompt});
    }
  }
}

TEST_CASE("the stop id that ends an answer does not stay in the dialogue") {
  const Tokens context = random_tokens(1, 30);
  Request request = dialogue_of("none", true, false);
  request.decoding.continuation = {40, 41, tiny_model().manifest().stop_ids.at(0)};
  const Tokens all = joined({context, request.question, {40, 41}, request.later_turns[0].prompt});
  CHECK(logit_error(turn_answers(context, request)[1][0].first_logits,
                    dense_pass(tiny_model(), all).logits[-1]) < 1e-4);
}

TEST_CASE("over three turns shared equals alone, and recompress holds every press to its budget") {
  const Scratch folder;
  const Tokens context = random_tokens(1, 90);
  Request every = every_press_request(folder, tiny_model().manifest());
  // This script adds a term for each entry to one for each query, which only a prefill allows.
  std::erase_if(every.cells, [](const Cell& cell) {
    return cell.press.spec.find("mine.py") != std::string::npos;
  });
  every.cells.push_back(cell_of("decoding(tova)", 0.5));
  for (const bool recompress : {false, true}) {
    const Request request = as_dialogue(every, /*keeps_answers=*/recompress, recompress);
    const auto shared = turn_answers(context, request);
    const auto alone = turn_answers(context, request, {.share = false});
    for (size_t turn = 0; turn < shared.size(); ++turn)
      check_equal(request, shared[turn], alone[turn]);

    for (size_t index = 0; recompress && index < request.cells.size(); ++index) {
      const Cell& cell = request.cells[index];
      const Outcome& last = shared.back()[index];
      CAPTURE(cell.press.spec);
      if (!cell.press.takes_budget) continue;
      // A ratio while decoding is one of all tokens so far.
      const int64_t budget =
          cell.budget.capacity(cell.press.spec.starts_with("ratio_decoding") ? 120 : 90);
      for (size_t layer = 0; layer < last.kept.size(); ++layer) {
        for (size_t head = 0; head < last.kept[layer].size(); ++head) {
          const int64_t first = std::ssize(shared[0][index].kept[layer][head]);
          if (first == 90 && !cell.press.evicts_while_decoding) continue;
          CHECK(std::ssize(last.final_kept[layer][head]) <=
                std::max(first % 90, budget) + kTurnPrompt - kTurnClosing + kTurnAnswer);
        }
      }
    }
  }
}

TEST_CASE("recompress scores what is held again, after the turn has been closed") {
  // The context has 60 tokens and the question 5. The first cut comes after 3 more, and the second
  // after 9 more again. Each keeps 4 sinks and the newest 26.
  const Tokens context = random_tokens(1, 60);
  Request request = dialogue_of("streaming_llm", false, true);
  request.evidence = request.later_turns[0].evidence = request.later_turns[1].evidence = {45};
  const auto turns = turn_answers(context, request);
  const std::vector<int32_t> sinks{0, 1, 2, 3};
  CHECK(turns[1][0].final_kept[0][0] == positions_from(42, 77, sinks));
  CHECK(turns[2][0].final_kept[0][0] == positions_from(51, 86, sinks));
  CHECK(turns[1][0].metrics.at("evidence_kept") == 1);
  CHECK(turns[2][0].metrics.at("evidence_kept") == 0);

  const Tokens all = joined({context, request.question, request.later_turns[0].prompt});
  const Tensor key = at::arange(74);
  const Tensor query = key.unsqueeze(1);
  const Tensor oldest = query.ge(60).mul(34).add(query.ge(68).mul(8));
  const auto seen = [&](int64_t) { return key.lt(4).logical_or(key.ge(oldest)).unsqueeze(0); };
  CHECK(logit_error(turns[1][0].first_logits, dense_pass(tiny_model(), all, seen).logits[-1]) <
        1e-4);
}

TEST_CASE("a press that cannot score a cache gives up the context that it ranked lowest") {
  const Tokens context = random_tokens(1, 60);
  const auto turns = turn_answers(context, dialogue_of("non_causal_attention(16)", false, true));
  // Of 30 entries, the 8 tokens of the first turn take 8. Of the 17 after two turns, 15 stay.
  for (const auto& [turn, count, first, end] : {std::array{1, 22, 60, 77}, {2, 15, 62, 86}}) {
    Cell smaller = cell_of("non_causal_attention(16)", 0);
    smaller.budget = {.tokens = count};
    const Outcome expected = answers(context, {.question = {30}, .cells = {smaller}})[0];
    CHECK(turns[turn][0].final_kept[1][1] == positions_from(first, end, expected.kept[1][1]));
  }
}

TEST_CASE("kl in a later turn is that of one question that holds the history") {
  const Tokens context = random_tokens(1, 60);
  const Request dialogue = dialogue_of("knorm", false, false);
  const Request single{.question = joined({dialogue.question, dialogue.later_turns[0].prompt}),
                       .cells = dialogue.cells,
                       .decoding = dialogue.decoding};
  const double expected = answers(context, single, {.kl = true})[0].metrics.at("kl");
  const auto turns = turn_answers(context, dialogue, {.kl = true, .attention_loss = true});
  CHECK(expected > 1e-4);
  CHECK(turns[1][0].metrics.at("kl") == doctest::Approx(expected).epsilon(1e-3).scale(0));
  CHECK(turns[0][0].metrics.contains("attention_loss"));
  CHECK_FALSE(turns[1][0].metrics.contains("attention_loss"));
}

TEST_CASE("a press that fails gives its error in every turn") {
  for (const auto& turn : turn_answers(random_tokens(1, 20), dialogue_of("snapkv", false, false))) {
    CHECK(turn[0].error.find("window_size") != std::string::npos);
  }
}

}  // namespace kvbench::engine
