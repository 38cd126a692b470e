#include "presses/core/press.h"
#include "support/dialogue_runs.h"
#include "support/every_press_request.h"

namespace kvbench::engine {
namespace {

const std::vector<int32_t> kProtected{1, 2, 3, 4, 5, 6, 7, 40, 41, 42};

int64_t count_entries(const KeptPositions& kept) {
  int64_t total = 0;
  for (const auto& layer : kept) {
    for (const auto& head : layer) total += std::ssize(head);
  }
  return total;
}

Outcome protected_answer(Cell cell) {
  const Request request{.question = random_tokens(2, 5),
                        .cells = {std::move(cell)},
                        .decoding = {.max_new_tokens = 6, .ignore_eos = true}};
  return turn_answers(random_tokens(1, 60), request, {}, kProtected)[0][0];
}

}  // namespace

TEST_CASE("protected tokens survive every press and three turns, within the same budget") {
  const Scratch folder;
  Request request = every_press_request(folder, tiny_model().manifest());
  std::erase_if(request.cells, [](const Cell& cell) {
    const presses::Parts parts = cell.press.press->parts();
    return cell.press.renumbers_positions || parts.low_rank || parts.reader || parts.bias ||
           cell.press.spec.find("mine.py") != std::string::npos;
  });
  for (Cell& cell : request.cells) {
    cell.press = presses::parse_press("protect(" + cell.press.call + ")");
    presses::check_press(cell.press, tiny_model().manifest(), cell.budget);
  }
  request = as_dialogue(request, /*keeps_answers=*/true, /*recompress=*/true);
  const auto last = turn_answers(random_tokens(1, 90), request, {}, kProtected).back();
  for (size_t index = 0; index < last.size(); ++index) {
    const Cell& cell = request.cells[index];
    CAPTURE(cell.press.spec);
    REQUIRE(last[index].error == "");
    int64_t heads = 0;
    for (const auto& layer : last[index].final_kept) {
      heads += std::ssize(layer);
      for (const auto& head : layer) CHECK(std::ranges::includes(head, kProtected));
    }
    const int64_t entries = count_entries(last[index].kept);
    if (!cell.press.takes_budget || entries == heads * 90) continue;
    if (cell.press.waived.contains(presses::Rule::kBudgetHeld)) continue;
    // Some presses round the count of each layer.
    CHECK(entries <= heads * (cell.budget.kept(90) + 1));
  }
}

TEST_CASE("protect gives the rest of the budget to the entries that the press ranks best") {
  // Of 30 entries, 10 are protected. The others are the first sink and the newest 19 that are not
  // protected, which reach back to position 38.
  std::vector<int32_t> expected{0, 1, 2, 3, 4, 5, 6, 7};
  for (int32_t position = 38; position < 60; ++position) expected.push_back(position);
  CHECK(protected_answer(cell_of("protect(streaming_llm)", 0.5)).kept[0][0] == expected);
}

TEST_CASE("entries that are set apart from a decode policy are still attended to and counted") {
  const Outcome outcome = protected_answer(cell_of("protect(h2o)", 0.5));
  const Tokens all = joined({random_tokens(1, 60), random_tokens(2, 5)});
  const DensePass dense = dense_pass(tiny_model(), all, hiding_evicted(outcome.kept, 60, 65));
  CHECK(logit_error(outcome.first_logits, dense.logits[-1]) < 1e-4);
  CHECK(outcome.final_kept[0][0].size() == 30);
  CHECK(outcome.metrics.at("peak_head_entries") == 35);
  CHECK(outcome.bytes.compressed > outcome.bytes.full / 2);
}

TEST_CASE("protected tokens beyond the budget fail the cell, with both numbers") {
  CHECK(protected_answer(cell_of("protect(knorm)", 0.875)).error ==
        "the 10 protected tokens leave nothing of the budget of 7");
}

}  // namespace kvbench::engine
