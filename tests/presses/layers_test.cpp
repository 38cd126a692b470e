// Presses that treat layers differently: layer_budget, layer_presses and the entropy presses.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"
#include "presses/allocators/entropy_shares.h"
#include "presses/dense.h"

namespace kvbench::presses {
namespace {

using Lengths = std::vector<int>;

Lengths lengths_under(std::string_view call, int layers, int tokens, const Budget& budget) {
  return Pressed(call, std::vector(layers, weighted_stream({Vector(tokens, 1)})), {budget})
      .lengths();
}

double plain_flatness(const Stream& stream) {
  double entropy = 0;
  double most = 0;
  for (const int head : range(0, stream.query_heads())) {
    for (const int query : range(0, stream.length())) {
      for (const double weight : attention_row(stream, head, query, range(0, query + 1))) {
        entropy -= weight * std::log(weight);
      }
      most += std::log(query + 1);
    }
  }
  return entropy / most;
}

const Stream kUniform = weighted_stream({{1, 1, 1, 1}});
const Stream kSelfOnly = weighted_stream({{1, 1e12, 1e24, 1e36}});

}  // namespace

TEST_CASE("layer_budget: the worked funnel, and the pyramid that reverses it") {
  CHECK(lengths_under("layer_budget(knorm, funnel)", 4, 8192, {.ratio = 0.875}) ==
        Lengths{256, 510, 1006, 1990});
  CHECK(lengths_under("layer_budget(knorm)", 4, 8192, {.tokens = 1024}) ==
        Lengths{1990, 1006, 510, 256});
  // 80, 568, 1064 and 2048 capped at 1280, then 176 / 3 taken off for raising the first.
  CHECK(lengths_under("layer_budget(knorm, funnel)", 4, 1280, {.ratio = 0.2}) ==
        Lengths{256, 510, 1006, 1222});
}

TEST_CASE("layer_budget spreads weights in blocks or in a cycle") {
  CHECK(lengths_under("layer_budget(knorm, [3, 1])", 4, 40, {.tokens = 10}) ==
        Lengths{15, 15, 5, 5});
  CHECK(lengths_under("layer_budget(knorm, [3, 1], cycle)", 4, 40, {.ratio = 0.75}) ==
        Lengths{15, 5, 15, 5});
  CHECK(lengths_under("layer_budget(knorm, [1000, 1])", 2, 12, {.tokens = 10}) == Lengths{12, 1});
  CHECK(lengths_under("layer_budget(knorm, [0.1, 0.2, 0.3])", 3, 40, {.tokens = 10}) ==
        Lengths{5, 10, 15});
}

TEST_CASE("layer_budget sets each layer's capacity while decoding, also for a fed context") {
  const std::vector<Stream> layers(2, random_stream(20, 60));
  Pressed heavy("layer_budget(h2o, [1, 3])", layers, {{.tokens = 12}, 10});
  heavy.generate_until(60);
  CHECK(heavy.lengths() == Lengths{6, 18});

  Pressed fed("layer_budget(cold_cache(prompt=feed), [1, 3])", layers, {{.ratio = 0.75}, 48});
  CHECK(fed.seen() == 5);
  fed.generate_until(60);
  CHECK(fed.kept(0) == Kept(2, joined({0}, range(55, 60))));
  CHECK(fed.kept(1) == Kept(2, joined({0}, range(43, 60))));
}

TEST_CASE("layer_presses gives each layer its press") {
  CHECK(lengths_under("layer_presses([none, knorm])", 4, 10, {.ratio = 0.5}) ==
        Lengths{10, 10, 5, 5});
  CHECK(lengths_under("layer_presses([none, knorm], cycle)", 4, 10, {.ratio = 0.5}) ==
        Lengths{10, 5, 10, 5});
  Pressed mixed("layer_presses([h2o, knorm])", std::vector(2, random_stream(21, 30)),
                {{.tokens = 8}, 20});
  mixed.generate_until(30);
  CHECK(mixed.lengths() == Lengths{8, 18});
}

TEST_CASE("entropy_adaptive scales by the proposal's entropy, and so changes nothing") {
  const auto entropy_of = [](const Stream& stream) {
    const double factor =
        scores_by("entropy_adaptive", stream)[0][0] / scores_by("observed_attention", stream)[0][0];
    return Vector{2 * (factor - 1)};
  };
  CHECK_NEAR(entropy_of(kSelfOnly), 1);
  CHECK_NEAR(entropy_of(kUniform), 0.8278);

  const std::vector layers{random_stream(22, 20, 9), random_stream(23, 20, 2),
                           random_stream(24, 20, 0.1)};
  const Pressed adaptive("entropy_adaptive", layers, {{.ratio = 0.5}});
  const Pressed observed("observed_attention", layers, {{.ratio = 0.5}});
  CHECK(adaptive.lengths() == Lengths{10, 10, 10});
  for (const int layer : range(0, 3)) CHECK(adaptive.kept(layer) == observed.kept(layer));
}

TEST_CASE("entropy_budget: the worked examples") {
  const std::vector layers{weighted_stream({{7, 1, 1, 1}}), kUniform, kSelfOnly};
  CHECK_NEAR(Pressed("entropy_budget", layers, {{.ratio = 0.5}}).metric("flatness"), 0.6296, 1, 0);
  CHECK_NEAR(Pressed("entropy_budget", weighted_stream({{3}}), {{.ratio = 0.5}}).metric("flatness"),
             1);
  CHECK(share_by_flatness({0.2, 0.7, 0.9}, 10, 20, 0.5) == std::vector<int64_t>{5, 11, 14});
  // The spread of 0.01 counts as 0.05, so the layers move by a fifth of 50.
  CHECK(share_by_flatness({0.49, 0.51}, 100, 200, 0.5) == std::vector<int64_t>{90, 110});
}

TEST_CASE("entropy_budget holds the total, and a flatter layer never keeps fewer") {
  Random random(25);
  for (int trial = 0; trial < 2000; ++trial) {
    const int64_t tokens = 1 + random.below(300);
    const int64_t count = 1 + random.below(tokens);
    const double spread = random.uniform();
    Vector flatness(1 + random.below(40));
    for (double& value : flatness) value = spread * random.uniform();
    std::ranges::sort(flatness);
    const auto counts = share_by_flatness(flatness, count, tokens, random.uniform());
    CAPTURE(trial);
    REQUIRE(std::accumulate(counts.begin(), counts.end(), int64_t{0}) ==
            count * std::ssize(counts));
    REQUIRE(std::ranges::is_sorted(counts));
    REQUIRE((counts.front() >= 1 && counts.back() <= tokens));
  }
}

TEST_CASE("entropy_budget keeps each layer's best, as many as its flatness earns") {
  const std::vector layers{random_stream(26, 40, 2), random_stream(27, 40, 9),
                           random_stream(28, 40, 0.1)};
  const Vector flatness{plain_flatness(layers[0]), plain_flatness(layers[1]),
                        plain_flatness(layers[2])};
  const auto counts = share_by_flatness(flatness, 16, 40, 0.75);
  const Pressed pressed("entropy_budget(knorm, 0.75)", layers, {{.tokens = 16}});
  CHECK_NEAR(pressed.metric("flatness"), flatness);
  CHECK(counts[1] == 4);  // the most peaked layer gives up all that it may
  for (const int layer : range(0, 3)) {
    CHECK(pressed.kept(layer) == kept_by("knorm", layers[layer], {.tokens = counts[layer]}));
  }
  // That layer is left with less than the window, although the budget is not.
  CHECK(Pressed("entropy_budget(snapkv(window_size=8), 0.75)", layers, {{.tokens = 16}}).warns());
  CHECK_FALSE(
      Pressed("entropy_budget(snapkv(window_size=4), 0.75)", layers, {{.tokens = 16}}).warns());
}

TEST_CASE("entropy_budget is its base press with no strength, one layer or equal layers") {
  const Stream flat = random_stream(29, 30, 0.1);
  const Setup half{.budget = {.ratio = 0.5}};
  const Kept base = kept_by("observed_attention", flat, half.budget);
  CHECK(Pressed("entropy_budget(strength=0)", {flat, random_stream(30, 30, 9)}, half).kept() ==
        base);
  CHECK(Pressed("entropy_budget", flat, half).kept() == base);
  CHECK(Pressed("entropy_budget", std::vector(3, flat), half).kept(2) == base);
}

}  // namespace kvbench::presses
