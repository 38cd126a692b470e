// Whatever the engine does to save time and memory, the model must see what the press kept.
#include "support/engine_runs.h"

namespace kvbench::engine {
namespace {

// Answers of each length show what the cache held after each step. A request of that step sees what
// was held before it and itself, or, if the press evicts before attending, what is held after.
void check_against_masks(const model::Model& model, const Cell& cell, bool evicts_first) {
  CAPTURE(cell.press.spec);
  constexpr int64_t kContext = 120;
  constexpr int64_t kSteps = 6;
  const Tokens tokens = random_tokens(3, kContext + kSteps + 1);
  const Tokens context(tokens.begin(), tokens.begin() + kContext);
  std::vector<Outcome> after;
  for (int64_t fed = 0; fed <= kSteps; ++fed) {
    const Tokens forced(tokens.begin() + kContext, tokens.begin() + kContext + fed + 1);
    after.push_back(
        answers(context, {.cells = {cell}, .decoding = {.continuation = forced}}, {}, model)[0]);
    REQUIRE(after.back().error == "");
  }
  REQUIRE(after.back().evicted_while_decoding);
  const int64_t count = std::ssize(tokens);
  const auto mask = [&](int64_t layer) {
    Tensor seen = at::ones({std::ssize(after[0].kept[layer]), count, count}, at::kBool);
    for (int64_t step = 0; step < kSteps; ++step) {
      const Tensor row = seen.select(1, kContext + step);
      row.copy_(marks_of(after[evicts_first ? step + 1 : step].final_kept[layer], count));
      row.select(1, kContext + step).fill_(true);
    }
    return seen;
  };
  const Tensor expected = dense_pass(model, tokens, mask).logits;
  for (int64_t fed = 0; fed <= kSteps; ++fed) {
    CHECK(logit_error(after[fed].last_logits, expected[kContext - 1 + fed]) < 5e-4);
  }
  CHECK(logit_error(after[kSteps].last_logits, dense_pass(model, tokens).logits[count - 2]) > 0.01);
}

}  // namespace

TEST_CASE("real eviction equals a full cache with the same entries masked") {
  const Tokens context = random_tokens(1, 100);
  const Request request{.question = random_tokens(2, 7),
                        .cells = prefill_cells({0.25, 0.7}),
                        .decoding = {.max_new_tokens = 5}};
  const std::vector<Outcome> outcomes = answers(context, request, {.share = false});
  for (size_t cell = 0; cell < outcomes.size(); ++cell) {
    CAPTURE(request.cells[cell].press.spec);
    const Outcome& outcome = outcomes[cell];
    REQUIRE(outcome.error == "");
    const Tokens all = joined({context, request.question, outcome.tokens});
    const Tensor logits =
        dense_pass(tiny_model(), all, hiding_evicted(outcome.kept, 100, std::ssize(all)))
            .logits.slice(0, 106, -1);
    CHECK(logit_error(outcome.first_logits, logits[0]) < 1e-4);
    CHECK(logit_error(outcome.last_logits, logits[-1]) < 1e-4);
    CHECK(to_vector<Token>(logits.argmax(1)) == outcome.tokens);
    CHECK(std::abs(outcome.measured_ratio - request.cells[cell].budget.ratio.value_or(0)) < 0.011);
    if (cell > 0) CHECK(logit_error(outcomes[0].first_logits, logits[0]) > 0.01);
  }
}

TEST_CASE("evicting while decoding equals masking step by step") {
  for (const char* press :
       {"h2o", "h2o(group=max)", "h2o(group=repeat)", "lagkv_stream(n_sink=2, lag_size=4)",
        "decoding(knorm, compression_interval=2)", "triattention(compression_interval=2)"}) {
    check_against_masks(tiny_model(), cell_of(press, 0.8), /*evicts_first=*/false);
  }
  for (const char* press : {"cold_cache", "cold_cache(l2)", "cold_cache(heavy_hitter)"}) {
    check_against_masks(tiny_model(), cell_of(press, 0.8), /*evicts_first=*/true);
  }
}

// tests/real_model runs this one.
TEST_CASE("h2o keeping 20% equals masking on a given bundle" * doctest::skip()) {
  const char* path = std::getenv("KVBENCH_TEST_BUNDLE");
  REQUIRE(path != nullptr);
  check_against_masks(*model::load_model(model::Bundle(path), {}), cell_of("h2o", 0.8),
                      /*evicts_first=*/false);
}

TEST_CASE("cells that share a prefill and a batch answer as they do alone") {
  const Tokens context = random_tokens(1, 100);
  Request request = every_kind_of_cell({0.25, 0.7});
  SUBCASE("with a question") {}
  SUBCASE("with the whole prompt compressed") { request.question.clear(); }
  const std::vector<Outcome> shared = answers(context, request);
  check_equal(request, shared, answers(context, request, {.share = false}));
  check_equal(request, shared,
              answers(context, request, {.prefill_chunk = 9, .memory_limit = 400000}));
}

TEST_CASE("no state passes between samples, or depends on the order of cells") {
  const Tokens short_context = random_tokens(4, 60);
  const Request request = every_kind_of_cell({0.25, 0.7});
  Request reversed = request;
  std::ranges::reverse(reversed.cells);

  Engine engine(tiny_model(), {.details = true});
  std::vector<Outcome> first;
  std::vector<Outcome> between;
  std::vector<Outcome> again;
  submit(engine, short_context, request, first);
  submit(engine, random_tokens(5, 200), request, between);
  submit(engine, short_context, reversed, again);
  engine.flush();
  std::ranges::reverse(again);
  check_equal(request, first, again);
}

TEST_CASE("few cells of several contexts share a batch and answer as before") {
  const Request request{.question = random_tokens(2, 3),
                        .cells = {cell_of("knorm", 0.5), cell_of("h2o", 0.5)},
                        .decoding = {.max_new_tokens = 6}};
  Engine engine(tiny_model(), {.details = true});
  std::vector<std::vector<Outcome>> outcomes(3);
  for (int i = 0; i < 3; ++i) submit(engine, random_tokens(i, 30 + 25 * i), request, outcomes[i]);
  CHECK(outcomes[0][0].error == "never delivered");
  engine.flush();
  for (int i = 0; i < 3; ++i) {
    check_equal(request, outcomes[i], answers(random_tokens(i, 30 + 25 * i), request));
  }
}

TEST_CASE("tiny and repetitive contexts give finite logits or the press's own error") {
  Request request = every_kind_of_cell({0.25, 0.7});
  request.decoding.max_new_tokens = 3;
  for (const Tokens& context :
       {random_tokens(1, 1), random_tokens(1, 2), random_tokens(1, 3), Tokens(600, 42)}) {
    const std::vector<Outcome> outcomes = answers(context, request);
    for (size_t cell = 0; cell < outcomes.size(); ++cell) {
      const Outcome& outcome = outcomes[cell];
      INFO(request.cells[cell].press.spec, " on ", context.size(), ": ", outcome.error);
      if (!outcome.error.empty()) {
        CHECK(context.size() <= 3);
        const std::string name = outcome.error.substr(0, outcome.error.find(':'));
        CHECK(request.cells[cell].press.spec.find(name) != std::string::npos);
        continue;
      }
      CHECK(std::isfinite(outcome.last_logits.at(0).second));
      for (const auto& layer : outcome.kept) {
        CHECK(std::ranges::none_of(layer, [](const auto& head) { return head.empty(); }));
      }
    }
  }
}

}  // namespace kvbench::engine
