#include <algorithm>
#include <cmath>

#include "presses/dense.h"

namespace kvbench::presses {
namespace {

void keep_heavy_hitters(DenseCache::Head& head, std::string_view group, int capacity, int recent) {
  const int length = static_cast<int>(head.size());
  if (length <= capacity) return;
  Vector scores;
  for (const int index : range(0, length - recent)) {
    const Vector& sums = head[index].sums;
    scores.push_back(group == "max"    ? std::ranges::max(sums)
                     : group == "sum"  ? sum(sums)
                     : group == "mean" ? mean(sums)
                                       : sums[0]);
  }
  DenseCache::keep(head, joined(best(scores, capacity - recent), range(length - recent, length)));
}

}  // namespace

TEST_CASE("h2o: the worked example of two query heads") {
  const Stream stream = weighted_stream({{1, 3, 1, 1, 1}, {2, 1, 32, 1, 1}});
  CHECK_NEAR(Pressed("h2o(group=repeat)", stream, {{.tokens = 5}}).handed_over(),  //
             1.7595, 2.2786, .5095, .3095, .1429, 1.8334, .4167, 2.6680, .0548, .0270);
  const auto keep_two = [&](const char* group) {
    return kept_by(fmt::format("h2o(group={})", group), stream, {.tokens = 2});
  };
  CHECK(keep_two("first") == Kept{{1, 4}});
  CHECK(keep_two("sum") == Kept{{0, 4}});
  CHECK(keep_two("mean") == Kept{{0, 4}});
  CHECK(keep_two("max") == Kept{{2, 4}});
  CHECK(keep_two("repeat") == Kept{{1, 4}, {2, 4}});
}

TEST_CASE("h2o: the worked example of positions") {
  // The output's two channels are the weights of tokens 0 and 4; the new token has the rest.
  Stream stream = stream_of(Matrix(6, {1, 0}), {{1, 0}, {0, 0}, {0, 0}, {0, 0}, {0, 1}, {0, 0}});
  stream.spec.rope.frequencies = {1};
  const auto dot_products = [&](const char* call) {
    Pressed pressed(call, stream, {{.tokens = 2}, 5});
    REQUIRE(pressed.kept() == Kept{{0, 4}});
    const Vector weights = pressed.pass(1);
    const double own = 1 - sum(weights);  // whose product is 1
    return Vector{1 + std::log(weights[0] / own), 1 + std::log(weights[1] / own)};
  };
  CHECK_NEAR(dot_products("h2o"), .2837, .5403);
  CHECK_NEAR(dot_products("h2o(positions=slot)"), -.4161, .5403);
}

TEST_CASE("h2o matches its reference step by step, in every group and position mode") {
  struct Case {
    int context;
    int question;
    double recent_share;
    int recent;
  };
  for (const std::string group : {"mean", "sum", "first", "max", "repeat"}) {
    for (const std::string positions : {"original", "slot"}) {
      for (const Case& given :
           {Case{30, 7, 0.5, 7}, Case{6, 3, 0.7, 10}, Case{20, 0, 0, 0}, Case{15, 18, 1, 15}}) {
        const std::string call =
            fmt::format("h2o({}, {}, {})", given.recent_share, group, positions);
        INFO(call);
        Stream stream = random_stream(given.context, given.context + 40, 8);
        stream.spec.rope.amplitude = 1.1;
        DenseCache dense(stream, group == "repeat" ? 6 : 2);
        dense.renumbers = positions == "slot";
        dense.evict = [&](int /*count*/) {
          for (DenseCache::Head& head : dense.heads)
            keep_heavy_hitters(head, group, 15, given.recent);
        };
        dense.pass(given.context);
        Pressed pressed(call, stream, {{.tokens = 15}, given.context});
        compare_steps(pressed, dense, given.context, given.question);
      }
    }
  }
}

TEST_CASE("h2o evicts the later of equal entries, wherever their slots are") {
  // Tokens 1 to 7 get no attention at all. The window's last token soon takes another's slot.
  Stream stream = weighted_stream({Vector(8, 1)});
  stream.keys[0][0][0] = 1000;
  Pressed pressed("h2o", stream, {{.tokens = 4}, 4});
  pressed.generate_until(8);
  CHECK(pressed.kept() == Kept{{0, 1, 6, 7}});
}

TEST_CASE("h2o holds at most 65 entries at a budget of 64, and a step moves one slot") {
  const Stream stream = random_stream(50, 32 + 512);
  Pressed pressed("h2o", stream, {{.tokens = 64}, 32});
  pressed.generate_until(65);
  const int64_t bytes = pressed.bytes();
  while (pressed.seen() < stream.length()) {
    const Positions before = pressed.slots();
    pressed.pass(1, /*generated=*/true);
    const Positions after = pressed.slots();
    REQUIRE(after.size() == 64);
    REQUIRE(std::ranges::count_if(range(0, 64), [&](int i) { return before[i] != after[i]; }) == 1);
  }
  CHECK(pressed.most_entries() == 65);
  CHECK(pressed.peak_bytes() == bytes);

  for (const char* call : {"h2o(group=repeat)", "h2o(group=max, positions=slot)", "h2o(0)"}) {
    Pressed other(call, stream, {{.tokens = 64}, 32});
    other.generate_until(stream.length());
    CHECK(other.most_entries() == 65);
  }
}

}  // namespace kvbench::presses
