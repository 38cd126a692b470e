// The presses that change what they keep. Each reference changes a copy of the stream instead.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/hash.h"
#include "base/random.h"
#include "presses/dense.h"

namespace kvbench::presses {
namespace {

constexpr int kContext = 40;
const Setup kHalf{.budget = {.ratio = 0.5}, .context = kContext};

// A cache that has seen the context, and holds these positions of it.
DenseCache holding(const Stream& stream, const Kept& kept) {
  DenseCache dense(stream);
  dense.pass(kContext);
  for (const int head : {0, 1}) DenseCache::keep(dense.heads[head], kept[head]);
  return dense;
}

Kept finch(const Stream& stream, int question, bool normalizes, int chunk) {
  Kept kept(2);
  for (const int head : {0, 1}) {
    Vector scores(kContext);
    for (const int query_head : range(3 * head, 3 * head + 3)) {
      for (const int query : range(kContext - question, kContext)) {
        const Vector row = attention_row(stream, query_head, query, range(0, kContext));
        scores = added(scores, row, normalizes ? query : 1);
      }
    }
    std::fill(scores.end() - question, scores.end(), INFINITY);
    for (int first = 0; first < kContext; first += chunk) {
      const Vector part(scores.begin() + first, scores.begin() + std::min(kContext, first + chunk));
      for (const int index : best(part, static_cast<int>(part.size()) / 2)) {
        kept[head].push_back(first + index);
      }
    }
  }
  return kept;
}

// Only the `most` evicted tokens that are nearest to a kept one can merge.
void merge_values(Stream& stream, int head, const Positions& kept, double threshold, int most) {
  Positions evicted;
  std::ranges::set_difference(range(0, kContext), kept, std::back_inserter(evicted));
  Vector similarities;
  Positions targets;
  for (const int at : evicted) {
    const auto similarity = [&](int other) {
      return cosine(key_at(stream, head, at), key_at(stream, head, other));
    };
    targets.push_back(std::ranges::max(kept, {}, similarity));
    similarities.push_back(similarity(targets.back()));
  }
  const Matrix values = stream.values[head];
  Matrix sums = values;
  Vector totals(values.size(), 1);
  for (const int i : best(similarities, most)) {
    if (similarities[i] < threshold) continue;
    const double own = norm(values[evicted[i]]);
    const double weight = similarities[i] * own / (own + norm(values[targets[i]]));
    sums[targets[i]] = added(sums[targets[i]], values[evicted[i]], weight);
    totals[targets[i]] += weight;
  }
  for (const int at : kept) {
    stream.values[head][at] = added(Vector(stream.width()), sums[at], 1 / totals[at]);
  }
}

void drop_channels(Stream& stream, int head, const Positions& kept, int window, int channels) {
  Vector scores(stream.width());
  for (const int c : range(0, stream.width())) {
    double of_keys = 0;
    for (const int at : kept) of_keys += std::pow(key_at(stream, head, at)[c], 2);
    for (const int query_head : range(3 * head, 3 * head + 3)) {
      for (const int at : range(kContext - window, kContext)) {
        scores[c] += of_keys * std::pow(rotated(stream, stream.queries[query_head][at], at)[c], 2);
      }
    }
  }
  for (const int at : kept) {
    Vector narrow(stream.width());
    for (const int c : best(scores, channels)) narrow[c] = key_at(stream, head, at)[c];
    stream.keys[head][at] = rotated(stream, narrow, -at);
  }
}

// cam over knorm. An entry's history is its attention so far. Returns how many values merged.
int merge_by_chance(Stream& stream, DenseCache& cache, Random random, int target, int passes,
                    int merge_budget) {
  const Positions held = DenseCache::positions_of(cache.heads[0]);
  Vector scores;
  for (const int at : held) scores.push_back(-norm(stream.keys[0][at]) - norm(stream.keys[1][at]));
  const Positions kept = best(scores, target);
  Positions candidates;
  std::ranges::set_difference(best(scores, target + passes), kept, std::back_inserter(candidates));
  int merged = 0;
  for (const int head : {0, 1}) {
    for (const int candidate : candidates) {
      Positions next(std::ranges::upper_bound(kept, candidate), kept.end());
      next.resize(std::min<size_t>(next.size(), merge_budget));
      Vector attention;
      for (const int index : next) attention.push_back(sum(cache.heads[head][index].history));
      const double draw = random.uniform();
      if (next.empty() || draw * mean(attention) >= sum(cache.heads[head][candidate].history)) {
        continue;
      }
      Matrix& values = stream.values[head];
      for (const int index : next) {
        values[held[index]] =
            added(values[held[index]], values[held[candidate]], 1.0 / std::ssize(next));
      }
      ++merged;
    }
    DenseCache::keep(cache.heads[head], kept);
  }
  return merged;
}

}  // namespace

TEST_CASE("key_rerotation attends as if the kept tokens stood at 0, 1, 2 and so on") {
  for (const double amplitude : {1.0, 1.2}) {
    Stream stream = random_stream(90, 50);
    stream.spec.rope.amplitude = amplitude;
    for (const char* call : {"key_rerotation(knorm)", "composed([key_rerotation(knorm), none])"}) {
      Pressed pressed(call, stream, kHalf);
      DenseCache dense = holding(stream, Pressed("knorm", stream, kHalf).kept());
      dense.renumbers = true;
      compare_steps(pressed, dense, kContext, 4);
    }
  }
}

TEST_CASE("finch keeps what the question attends to, and closes the gaps") {
  const Stream stream = random_stream(91, 50);
  Setup setup = kHalf;
  setup.question = 5;
  for (const auto& [call, normalizes, chunk] : {std::tuple{"finch", true, kContext},
                                                {"finch(normalize_scores=false)", false, kContext},
                                                {"finch(chunk_length=14)", true, 14}}) {
    INFO(call);
    Pressed pressed(call, stream, setup);
    DenseCache dense = holding(stream, finch(stream, 5, normalizes, chunk));
    dense.renumbers = true;
    compare_steps(pressed, dense, kContext, 4);
  }
  CHECK(error_of([&] { Pressed("finch(chunk_length=10)", stream, setup); }) ==
        "finch: a chunk_length of 10 keeps no more than the question's 5 tokens");
  setup.question = 0;
  CHECK(error_of([&] { Pressed("finch", stream, setup); }).starts_with("finch: needs a question"));
}

TEST_CASE("finch without rerotation leaves the position of kvpress's delimiter empty") {
  Stream stream = random_stream(92, 50);
  Pressed pressed("finch(rerotate_keys=false)", stream, kHalf);
  DenseCache dense = holding(stream, finch(stream, 1, true, kContext));
  for (auto* heads : {&stream.queries, &stream.keys}) {
    for (Matrix& head : *heads) {
      for (const int at : range(kContext, 50)) head[at] = rotated(stream, head[at], 1);
    }
  }
  compare_steps(pressed, dense, kContext, 4);
}

TEST_CASE("merging folds evicted values into the kept ones with the nearest keys") {
  // Of 20 similarities, the quantile 0.25 lies between the fifth and the sixth. Under the last
  // threshold it lies among the refused, where kvpress has NaN.
  for (const auto& [threshold, fraction, most] :
       {std::tuple{0.0, 1.0, 20}, {0.5, 1.0, 20}, {0.0, 0.75, 15}, {0.55, 0.9, 20}}) {
    INFO(threshold, " and ", fraction);
    Stream stream = random_stream(93, 50);
    const Matrix before = stream.values[0];
    Pressed pressed(fmt::format("merging(knorm, {}, {})", threshold, fraction), stream, kHalf);
    const Kept kept = Pressed("knorm", stream, kHalf).kept();
    for (const int head : {0, 1}) merge_values(stream, head, kept[head], threshold, most);
    CHECK(stream.values[0] != before);
    DenseCache dense = holding(stream, kept);
    compare_steps(pressed, dense, kContext, 4);
  }
}

TEST_CASE("think attends as if the weakest channels were 0, and does not store them") {
  for (const auto& [call, first] : {std::pair{"think(0.4, 6)", "none"},
                                    {"composed([snapkv(4), think(0.4, 6)])", "snapkv(4)"}}) {
    INFO(call);
    Stream stream = random_stream(94, 50);
    Pressed pressed(call, stream, kHalf);
    const Pressed whole(first, stream, kHalf);
    const Kept kept = whole.kept();
    // Each entry saves 6 floats of 16, and each head lists its other 10 channels in int64.
    CHECK(whole.bytes() - pressed.bytes() == 2 * (std::ssize(kept[0]) * 6 * 4 - 10 * 8));
    for (const int head : {0, 1}) drop_channels(stream, head, kept[head], 6, 10);
    DenseCache dense = holding(stream, kept);
    compare_steps(pressed, dense, kContext, 4);
  }
}

TEST_CASE("cam matches its reference step by step, given the same draws") {
  Stream stream = random_stream(95, 80);
  const std::string call = "cam(knorm,compression_interval=4,merge_budget=3)";
  Pressed pressed(call, stream, kHalf);
  DenseCache dense(stream);
  dense.pass(kContext);
  int passes = 0;
  int candidates = 0;
  int merged = 0;
  dense.evict = [&](int /*count*/) {
    for (DenseCache::Head& head : dense.heads) {
      for (DenseCache::Entry& entry : head) entry.history.push_back(entry.last);
    }
    if (++passes < 4) return;
    const Random random(
        Hasher().add(kHalf.seed).add(call).add(uint64_t{0}).add(dense.seen).value());
    merged += merge_by_chance(stream, dense, random, 20, passes, 3);
    candidates += 2 * std::exchange(passes, 0);
  };
  compare_steps(pressed, dense, kContext, 5);
  CHECK(merged > 10);
  CHECK(merged < candidates - 10);
}

}  // namespace kvbench::presses
