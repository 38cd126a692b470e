#include "engine/decode/sampling.h"

#include "kernels/kernels.h"
#include "kernels/sampling.h"
#include "support/engine_runs.h"
#include "support/sorted_draws.h"

namespace kvbench::engine {

TEST_CASE("tokens are drawn as often as temperature, top_k and top_p say") {
  const Tensor logits = to_tensor(std::vector<float>{0.1F, 0.4F, 0.2F, 0.3F}).log();
  const auto is_drawn = [&](const Sampling& sampling, const std::vector<double>& expected) {
    constexpr int kDraws = 4000;
    Random random(7);
    std::vector<double> shares(4);
    std::vector<PickRule> rules(kDraws, {.sampling = sampling});
    for (PickRule& rule : rules) rule.uniform = random.uniform();
    for (const Pick& pick : pick_tokens(logits.expand({kDraws, 4}), rules)) {
      shares.at(pick.token) += 1.0 / kDraws;
    }
    return to_tensor(shares).eq(0).equal(to_tensor(expected).eq(0)) &&
           kernels::largest_difference(to_tensor(shares), to_tensor(expected)) < 0.03;
  };
  CHECK(is_drawn({.temperature = 1}, {0.1, 0.4, 0.2, 0.3}));
  CHECK(is_drawn({.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}));
  CHECK(is_drawn({.temperature = 1, .top_k = 3}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}));
  CHECK(is_drawn({.temperature = 1, .top_p = 0.6}, {0, 4 / 7.0, 0, 3 / 7.0}));
  // top_p is taken of what top_k leaves: 4/7 reaches 0.5.
  CHECK(is_drawn({.temperature = 1, .top_p = 0.5, .top_k = 2}, {0, 1, 0, 0}));
}

TEST_CASE("a draw gives the token that sorting the vocabulary gives") {
  for (const auto& [vocabulary, count] :
       {std::pair{1, 22}, {5, 1100}, {1003, 3300}, {151936, 33}}) {
    CAPTURE(vocabulary);
    const auto [logits, draws, expected] = kernels::draw_cases(vocabulary, count);
    const Tensor best = logits.argmax(1);
    CHECK(to_vector<int64_t>(kernels::draw_tokens(logits, best, draws)) == expected);
    if (vocabulary > 2000) continue;
    CHECK(to_vector<int64_t>(kernels::Kernels().draw_tokens(logits, best, draws)) == expected);
  }
}

TEST_CASE("greedy, drawn, barred, forced and broken rows are picked together") {
  Tensor logits = to_tensor(std::vector<float>{0.1F, 0.4F, 0.2F, 0.3F}).log().repeat({6, 1});
  logits[5][2].fill_(std::nan(""));
  const Tokens barred{1, 9};
  // The running shares are 0.4, 0.7, 0.9 and 1. Without token 1 they are 1/2, 5/6 and 1.
  const std::vector<PickRule> rules{{},
                                    {.forced = 2},
                                    {.sampling = {.temperature = 1}, .uniform = 0.8},
                                    {.barred = barred},
                                    {.barred = barred, .sampling = {1}, .uniform = 0.85},
                                    {.sampling = {.temperature = 1}, .uniform = 0.5}};
  const std::vector<Pick> picks = pick_tokens(logits, rules);
  Tokens tokens;
  for (const Pick& pick : picks) tokens.push_back(pick.is_finite ? pick.token : -1);
  CHECK(tokens == Tokens{1, 2, 2, 3, 0, -1});
  CHECK(picks[1].best == 1);
  CHECK(picks[1].log_probability == doctest::Approx(std::log(0.2)));
}

TEST_CASE("a sampled answer depends on its seed, and not on the other cells") {
  const EngineOptions options{.sampling = {.temperature = 1}};
  const Tokens context = random_tokens(1, 30);
  Request request{.cells = {cell_of("knorm", 0.5)},
                  .decoding = {.max_new_tokens = 12, .sampling_seed = 1}};
  const Tokens first = answers(context, request, options)[0].tokens;
  request.cells.insert(request.cells.begin(), cell_of("h2o", 0.5));
  CHECK(answers(context, request, options)[1].tokens == first);
  request.decoding.sampling_seed = 2;
  CHECK(answers(context, request, options)[1].tokens != first);
}

}  // namespace kvbench::engine
