#include <algorithm>
#include <cmath>

#include "presses/dense.h"

namespace kvbench::presses {
namespace {

const Matrix kKeys{{0, 0}, {1, 4}, {3, 0}, {0, 0}, {2, 4}, {1, 1}, {4, 3}, {9, 9}};
const Matrix kValues{{0, 0}, {2, 0}, {1, 1}, {0, 0}, {1, 2}, {1, 0}, {3, 1}, {9, 9}};

// The score p_K + p_V of `count` tokens after one sink, in blocks of two.
Vector raw_scores(const Matrix& keys, const Matrix& values, int count) {
  const Vector halves = scores_by("lagkv(1, 2, cross_scoring=true)", stream_of(keys, values))[0];
  Vector scores;
  for (const int token : range(1, 1 + count)) scores.push_back(2 * halves[token]);
  return scores;
}

struct Blocks {
  int survivors;
  int sinks;
  int lag;
  double value_weight = 1;

  [[nodiscard]] std::string call(const char* prefill) const {
    return fmt::format("lagkv_stream({}, {}, {}, {}, prefill={})",
                       std::min(1.0, (survivors + 0.5) / lag), sinks, lag, value_weight, prefill);
  }

  // The paper's equation 12.
  [[nodiscard]] int length_after(int tokens) const {
    return tokens - (lag - survivors) * std::max(0, (tokens - sinks) / lag - 1);
  }

  // Thins the block that starts at this position.
  void thin(DenseCache& cache, int first) const {
    for (const int head : range(0, cache.stream.heads())) {
      Matrix keys;
      for (const int at : range(first, first + 2 * lag))
        keys.push_back(key_at(cache.stream, head, at));
      Vector scores = lag_measure(keys, 0, lag);
      const Vector of_values = lag_measure(cache.stream.values[head], first, lag);
      for (const int i : range(0, lag)) scores[i] += value_weight * of_values[i];
      const Positions winners = best(scores, survivors);
      std::erase_if(cache.heads[head], [&](const DenseCache::Entry& entry) {
        const int i = entry.position - first;
        return i >= 0 && i < lag && std::ranges::count(winners, i) == 0;
      });
    }
  }
};

}  // namespace

TEST_CASE("LagKV: the worked example") {
  CHECK_NEAR(raw_scores(kKeys, kKeys, 2), 2 * .33024, 2 * .66976);
  CHECK_NEAR(raw_scores(kValues, kValues, 2), 2 * .7428, 2 * .2572);
  CHECK_NEAR(raw_scores(kKeys, kValues, 4), 1.0731, .9269, .5874, 1.4126);

  const Stream stream = stream_of(kKeys, kValues);
  CHECK(kept_by("lagkv_stream(0.5, 1, 2)", stream) == Kept{{0, 1, 4, 5, 6, 7}});
  CHECK(kept_by("lagkv(1, 2)", stream, {.ratio = 0.25}) == Kept{{0, 1, 4, 5, 6, 7}});
  CHECK(kept_by("lagkv_stream(0.5, 1, 2, value_weight=0)", stream) == Kept{{0, 2, 4, 5, 6, 7}});
}

TEST_CASE("LagKV: a channel without range counts as 0") {
  const Matrix rows{{0, 0}, {5, 1}, {1, 2}, {1, 0}, {1, 2}};
  const Vector expected = softmax({.35355, .70711});
  CHECK_NEAR(raw_scores(rows, rows, 2), 2 * expected[0], 2 * expected[1]);
}

TEST_CASE("lagkv_stream: the worked lengths") {
  Pressed pressed("lagkv_stream(0.5, 1, 2)", random_stream(40, 9), {.context = 1});
  std::vector<int> lengths = pressed.lengths();
  for (const int tokens : range(2, 10)) {
    pressed.generate_until(tokens);
    lengths.push_back(pressed.lengths()[0]);
  }
  CHECK(lengths == std::vector{1, 2, 3, 4, 4, 5, 5, 6, 6});

  for (const auto& [tokens, length] : {std::pair{271, 271}, {272, 208}, {4096, 2176}}) {
    CHECK(Pressed("lagkv_stream", random_stream(41, tokens)).lengths()[0] == length);
  }
}

TEST_CASE("lagkv_stream matches its reference step by step, whole and chunked") {
  for (const Blocks& blocks :
       {Blocks{3, 2, 6}, Blocks{1, 0, 5, 0.3}, Blocks{0, 3, 4}, Blocks{4, 1, 4}}) {
    for (const bool chunked : {false, true}) {
      for (const int context : {5, 43}) {
        const std::string call = blocks.call(chunked ? "chunked" : "whole");
        INFO(call, " on ", context);
        const Stream stream = random_stream(context, context + 40);
        DenseCache dense(stream);
        int first = blocks.sinks;
        dense.evict = [&](int count) {
          if (chunked && dense.seen > count && dense.seen < context) REQUIRE(count == blocks.lag);
          for (; first + 2 * blocks.lag <= dense.seen; first += blocks.lag)
            blocks.thin(dense, first);
          REQUIRE(std::ssize(dense.heads[0]) == blocks.length_after(dense.seen));
        };
        dense.pass(chunked ? std::min(context, blocks.sinks + 2 * blocks.lag) : context);
        Pressed pressed(call, stream, {.context = context});
        compare_steps(pressed, dense, context, 14);
      }
    }
  }
}

TEST_CASE("lagkv_stream leaves skipped layers whole") {
  Pressed pressed("lagkv_stream(0.5, 2, 4, skip_layers=[0, 2])",
                  std::vector(3, random_stream(42, 40)), {.context = 20});
  CHECK(pressed.lengths() == std::vector{20, 14, 20});
  pressed.generate_until(40);
  CHECK(pressed.lengths() == std::vector{40, 24, 40});
}

TEST_CASE("lagkv_stream, chunked at 7,680 tokens, follows len(T) and peaks near its final size") {
  const Stream stream = random_stream(43, 7680);
  Pressed pressed("lagkv_stream(prefill=chunked)", stream);
  while (pressed.seen() < 7680) {
    pressed.pass(pressed.next_pass(7680 - pressed.seen()));
    REQUIRE(pressed.lengths()[0] == Blocks{64, 16, 128}.length_after(pressed.seen()));
  }
  CHECK(pressed.kept() == kept_by("lagkv_stream", stream));
  CHECK(pressed.peak_bytes() <= pressed.bytes() * 115 / 100);
}

}  // namespace kvbench::presses
