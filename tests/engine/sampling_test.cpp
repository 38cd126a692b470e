#include "engine/decode/sampling.h"

#include "support/engine_runs.h"

namespace kvbench::engine {

TEST_CASE("tokens are drawn as often as temperature, top_k and top_p say") {
  const Tensor logits = to_tensor(std::vector<float>{0.1F, 0.4F, 0.2F, 0.3F}).log();
  const auto is_drawn = [&](const Sampling& sampling, const std::vector<double>& expected) {
    constexpr int kDraws = 4000;
    Random random(7);
    std::vector<double> shares(4);
    for (int i = 0; i < kDraws; ++i)
      shares.at(sample_token(logits, sampling, random)) += 1.0 / kDraws;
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
