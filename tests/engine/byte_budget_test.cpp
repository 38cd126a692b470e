#include "presses/core/press.h"
#include "support/dialogue_runs.h"
#include "support/every_press_request.h"

namespace kvbench::engine {
namespace {

Outcome within_bytes(std::string_view press, presses::Budget budget) {
  return answers(random_tokens(1, 200),
                 {.question = {30, 31}, .cells = {{presses::parse_press(press), budget}}})[0];
}

}  // namespace

TEST_CASE(
    "every press stays within a budget in bytes, and comes within 2% of the full cache of it") {
  const Scratch folder;
  const Tokens context = random_tokens(1, 400);
  Request request = every_press_request(folder, tiny_model().manifest());
  // `decoding` and its like hold the whole context until their first eviction, and the random
  // curves of this lukv follow no budget.
  std::erase_if(request.cells, [](const Cell& cell) {
    const auto policy = cell.press.press->parts().policy;
    return !cell.press.takes_budget || (policy && policy->is_whole_press) ||
           cell.press.press->parts().reader || cell.press.spec.starts_with("lukv");
  });
  for (const char* press : {"quantize(adakv(knorm))", "quantize(pyramidkv(4, beta=2), scheme=kivi)",
                            "layer_budget(knorm, shape=funnel)", "layer_budget(h2o, shape=[2, 1])",
                            "composed([knorm, think(0.5)])", "protect(h2o)"}) {
    request.cells.push_back(cell_of(press, 0));
  }
  for (Cell& cell : request.cells)
    cell.budget = {.byte_share = cell.press.press->parts().store_bits ? 0.125 : 0.4};
  request = as_dialogue(request, /*keeps_answers=*/true, /*recompress=*/false);
  const auto turns = turn_answers(context, request, {}, {1, 2, 3});
  for (size_t index = 0; index < request.cells.size(); ++index) {
    const Cell& cell = request.cells[index];
    const Outcome& last = turns.back()[index];
    CAPTURE(cell.press.spec);
    CHECK(last.error == "");
    const auto full = static_cast<double>(last.bytes.full);
    const auto bytes = static_cast<double>(
        cell.press.evicts_while_decoding ? last.bytes.held : last.bytes.compressed);
    CHECK(bytes / full <= cell.budget.byte_share.value_or(0));
    // These cannot change by less than one of the 4 layers, or one entry in each chunk of 16.
    const std::string& spec = cell.press.spec;
    const double step = spec.starts_with("lighttransfer")                   ? 1.0 / 4
                        : spec.find("chunk_length=16") != std::string::npos ? 1.0 / 16
                                                                            : 0.02;
    CHECK(bytes / full >= cell.budget.byte_share.value_or(0) - step);
    if (cell.press.evicts_while_decoding) CHECK(last.bytes.final <= last.bytes.held);
  }
}

TEST_CASE("a press gets exactly the most entries that fit") {
  // An entry is a key, a value and a position of 4 bytes, and a head costs 16 bytes more.
  const model::Manifest& model = tiny_model().manifest();
  const int64_t heads = std::ssize(model.layers) * model.kv_heads;
  const int64_t of_50 = heads * (50 * (2 * model.head_dim * 4 + 4) + 16);
  CHECK(within_bytes("knorm", {.bytes = of_50}).kept[0][0].size() == 50);
  CHECK(within_bytes("knorm", {.bytes = of_50 - 1}).kept[0][0].size() == 49);
  CHECK(within_bytes("knorm", {.bytes = of_50}).metrics.at("budget_entries") == 50);
  CHECK(within_bytes("knorm", {.bytes = 100 * of_50}).measured_ratio == 0);

  CHECK(within_bytes("knorm", {.bytes = 100}).error ==
        fmt::format("the budget is 100 bytes, and the press needs at least {}",
                    heads * (2 * model.head_dim * 4 + 4 + 16)));
  CHECK(within_bytes("decoding(knorm)", {.byte_share = 0.5}).error.find("needs at least") !=
        std::string::npos);
}

TEST_CASE("a quantised decode policy stays within its bytes over long answers and several turns") {
  Request request{.question = {30, 31}};
  for (const char* press :
       {"quantize(h2o)", "quantize(h2o, scheme=kivi, group_size=16, residual=8)",
        "quantize(rkv(4), scheme=kivi)"}) {
    request.cells.push_back({presses::parse_press(press), {.byte_share = 0.4}});
  }
  request = as_dialogue(request, /*keeps_answers=*/true, /*recompress=*/false);
  request.decoding = {.max_new_tokens = 40, .ignore_eos = true};
  for (const auto& turn : turn_answers(random_tokens(1, 400), request)) {
    for (const Outcome& outcome : turn) {
      CHECK(outcome.error == "");
      CHECK(10 * outcome.bytes.held <= 4 * outcome.bytes.full);
    }
  }
}

TEST_CASE("under a budget in bytes, shared equals alone") {
  Request request{.question = {30, 31}, .decoding = {.max_new_tokens = 4}};
  for (const char* press : {"snapkv(8)", "quantize(adakv(keydiff))", "h2o", "kvzip"}) {
    request.cells.push_back({presses::parse_press(press), {.byte_share = 0.1}});
  }
  const Tokens context = random_tokens(1, 150);
  check_equal(request, answers(context, request), answers(context, request, {.share = false}));
}

}  // namespace kvbench::engine
