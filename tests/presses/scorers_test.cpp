// kvpress's scorers and adakv, on a context and periodically while decoding.
#include <algorithm>
#include <cmath>

#include "presses/dense.h"

namespace kvbench::presses {
namespace {

// What a scorer may look at: each head's entries in order, and the queries at hand.
struct Sight {
  const Stream& stream;
  Kept held;
  Positions queries;
  int observing;  // how many of the last queries are the current pass

  [[nodiscard]] Positions group_of(int head) const {
    const int group = stream.query_heads() / stream.heads();
    return range(head * group, (head + 1) * group);
  }

  // The mean weights of some query heads' last `rows` queries on a head's entries.
  [[nodiscard]] Vector mean_attention(const Positions& query_heads, int head, int rows) const {
    const std::span<const int> last =
        std::span(queries).last(std::min<size_t>(rows, queries.size()));
    const auto terms = static_cast<double>(query_heads.size() * last.size());
    Vector means(held[head].size());
    for (const int query_head : query_heads) {
      for (const int query : last) {
        const Vector row = attention_row(stream, query_head, query, held[head]);
        for (size_t j = 0; j < row.size(); ++j) means[j] += row[j] / terms;
      }
    }
    return means;
  }
};

using DenseScorer = std::function<Vector(const Sight&, int head)>;
constexpr double kPinned = 1e9;

Vector knorm(const Sight& sight, int head) {
  Vector scores;
  for (const int at : sight.held[head]) scores.push_back(-norm(key_at(sight.stream, head, at)));
  return scores;
}

Vector keydiff(const Sight& sight, int head) {
  Vector anchor(sight.stream.width());
  for (const int at : sight.held[head]) {
    const Vector key = key_at(sight.stream, head, at);
    for (size_t c = 0; c < key.size(); ++c) anchor[c] += key[c] / norm(key);
  }
  Vector scores;
  for (const int at : sight.held[head]) {
    const Vector key = key_at(sight.stream, head, at);
    scores.push_back(-dot(key, anchor) / norm(key) / norm(anchor));
  }
  return scores;
}

DenseScorer streaming_llm(int sinks) {
  return [=](const Sight& sight, int head) {
    Vector scores(sight.held[head].begin(), sight.held[head].end());
    std::fill_n(scores.begin(), sinks, kPinned);
    return scores;
  };
}

DenseScorer snapkv(int window, int kernel) {
  return [=](const Sight& sight, int head) {
    const Vector votes = sight.mean_attention(sight.group_of(head), head, window);
    const int earlier = static_cast<int>(votes.size()) - window;
    Vector scores(votes.size(), kPinned);
    for (const int j : range(0, earlier)) {
      scores[j] = 0;
      for (const int i :
           range(std::max(0, j - kernel / 2), std::min(earlier, j + kernel / 2 + 1))) {
        scores[j] += votes[i] / kernel;
      }
    }
    return scores;
  };
}

Vector tova(const Sight& sight, int head) {
  Vector scores = sight.mean_attention(range(0, sight.stream.query_heads()), head, 1);
  scores.back() = kPinned;
  return scores;
}

Vector observed_attention(const Sight& sight, int head) {
  Vector scores = sight.mean_attention(sight.group_of(head), head, sight.observing);
  for (size_t j = 0; j < scores.size(); ++j) {
    scores[j] *= sight.observing / static_cast<double>(scores.size() - j);
  }
  return scores;
}

struct ExpectedAttention {
  int future = 512;
  int sinks = 4;
  bool covariance = true;
  bool value_norm = true;
  double epsilon = 0;

  // The queries at hand but the sinks', each turned by the mean rotation of the future.
  [[nodiscard]] Matrix turned_queries(const Sight& sight, int query_head) const {
    const int skipped = std::ssize(sight.queries) > sinks ? sinks : 0;
    const int next = sight.queries.back() + 1;
    Matrix queries;
    for (const int query : std::span(sight.queries).subspan(skipped)) {
      Vector& turned = queries.emplace_back(sight.stream.width());
      for (const int at : range(next, next + future)) {
        const Vector once = rotated(sight.stream, sight.stream.queries[query_head][query], at);
        for (size_t c = 0; c < once.size(); ++c) turned[c] += once[c] / future;
      }
    }
    return queries;
  }

  // The Gaussian's two terms are the mean and half the variance of the logits on a key.
  Vector operator()(const Sight& sight, int head) const {
    const Positions open(sight.held[head].begin() + sinks, sight.held[head].end());
    const Positions group = sight.group_of(head);
    Vector scores(open.size(), value_norm ? epsilon : 0);
    for (const int query_head : group) {
      const Matrix queries = turned_queries(sight, query_head);
      Vector expected;
      for (const int at : open) {
        const Vector key = key_at(sight.stream, head, at);
        Vector logits;
        for (const Vector& query : queries)
          logits.push_back(dot(query, key) / std::sqrt(key.size()));
        const double variance =
            dot(logits, logits) / std::ssize(logits) - std::pow(mean(logits), 2);
        expected.push_back(mean(logits) + (covariance ? variance / 2 : 0));
      }
      const Vector weights = softmax(expected);
      for (size_t j = 0; j < open.size(); ++j) scores[j] += weights[j] / std::ssize(group);
    }
    for (size_t j = 0; value_norm && j < open.size(); ++j) {
      scores[j] *= norm(sight.stream.values[head][open[j]]);
    }
    scores.insert(scores.begin(), sinks, kPinned);
    return scores;
  }
};

DenseScorer lagkv(int sinks, int lag, bool cross_scoring) {
  return [=](const Sight& sight, int head) {
    Matrix keys;
    Matrix values;
    for (const int at : sight.held[head]) {
      keys.push_back(key_at(sight.stream, head, at));
      values.push_back(sight.stream.values[head][at]);
    }
    Vector scores(keys.size(), kPinned);
    for (int first = sinks; first + 2 * lag <= std::ssize(keys); first += lag) {
      Vector block = lag_measure(keys, first, lag);
      const Vector of_values = lag_measure(values, first, lag);
      for (const int i : range(0, lag)) block[i] = (block[i] + of_values[i]) / 2;
      for (const int i : range(0, lag)) {
        const auto below = std::ranges::count_if(block, [&](double x) { return x < block[i]; });
        scores[first + i] = cross_scoring ? block[i] : static_cast<double>(below) / lag;
      }
    }
    return scores;
  };
}

struct Method {
  std::string call;
  DenseScorer score;
  std::optional<double> safeguard{};  // under adakv

  // By head, the indices that stay.
  [[nodiscard]] Kept choose(const Sight& sight, int count) const {
    Kept kept;
    Vector contest;
    std::vector<std::pair<int, int>> owners;
    for (const int head : range(0, sight.stream.heads())) {
      Vector scores = score(sight, head);
      kept.push_back(safeguard ? Positions{} : best(scores, count));
      if (!safeguard) continue;
      const int floor = std::max(1, static_cast<int>(count * *safeguard));
      for (const int index : best(scores, floor)) scores[index] = INFINITY;
      contest.insert(contest.end(), scores.begin(), scores.end());
      for (int index = 0; index < std::ssize(scores); ++index) owners.emplace_back(head, index);
    }
    for (const int winner : best(contest, count * sight.stream.heads())) {
      kept[owners[winner].first].push_back(owners[winner].second);
    }
    return kept;
  }

  void compress(DenseCache& cache, const Positions& queries, int observing, int count) const {
    const Kept kept = choose({cache.stream, cache.kept(), queries, observing}, count);
    for (size_t head = 0; head < kept.size(); ++head)
      DenseCache::keep(cache.heads[head], kept[head]);
  }
};

const std::vector<Method> kMethods{
    {"knorm", knorm},
    {"keydiff", keydiff},
    {"streaming_llm(n_sink=3)", streaming_llm(3)},
    {"streaming_llm(n_sink=0)", streaming_llm(0)},
    {"snapkv(window_size=6, kernel_size=3)", snapkv(6, 3)},
    {"snapkv(window_size=2, kernel_size=7)", snapkv(2, 7)},
    {"tova", tova},
    {"observed_attention", observed_attention},
    {"expected_attention(n_future_positions=9, n_sink=2, epsilon=0.02)",
     ExpectedAttention{.future = 9, .sinks = 2, .epsilon = 0.02}},
    {"expected_attention(n_future_positions=3, use_covariance=false, use_vnorm=false, epsilon=1)",
     ExpectedAttention{.future = 3, .covariance = false, .value_norm = false}},
    {"lagkv(n_sink=2, lag_size=5)", lagkv(2, 5, false)},
    {"lagkv(n_sink=1, lag_size=4, cross_scoring=true)", lagkv(1, 4, true)},
    {"adakv(keydiff)", keydiff, 0.2},
    {"adakv(knorm, alpha_safeguard=0)", knorm, 0},
    {"adakv(knorm, alpha_safeguard=0.9)", knorm, 0.9},
    {"adakv(snapkv(window_size=3), alpha_safeguard=0.5)", snapkv(3, 5), 0.5}};

// Makes the cache fire as kvpress's DecodingPress does. `target` is given the tokens seen.
void evict_periodically(DenseCache& cache, const Method& method, int interval, int buffer,
                        const std::function<int(int)>& target) {
  cache.evict = [=, &cache, passes = std::vector<int>()](int count) mutable {
    passes.push_back(count);
    if (std::ssize(passes) < interval && count < target(cache.seen)) return;
    int rows = 0;
    for (const int size : std::span(passes).last(std::min<size_t>(buffer + 1, passes.size()))) {
      rows += size;
    }
    passes.clear();
    const auto is_long = [&](const auto& head) { return std::ssize(head) > target(cache.seen); };
    if (std::ranges::none_of(cache.heads, is_long)) return;
    method.compress(cache, range(cache.seen - rows, cache.seen), count, target(cache.seen));
  };
}

}  // namespace

TEST_CASE("each scorer keeps what its plain reference keeps") {
  for (const Method& method : kMethods) {
    for (const auto& [length, ratio, count] :
         {std::tuple{47, 0.3, 32}, std::tuple{64, 0.75, 16}, std::tuple{33, 0.5, 16}}) {
      INFO(method.call, " on ", length);
      Stream stream = random_stream(length, length);
      if (length == 33) stream.spec.rope.amplitude = 1.2;
      const Sight sight{stream, Kept(2, range(0, length)), range(0, length), length};
      CHECK(kept_by(method.call, stream, {.ratio = ratio}) == method.choose(sight, count));
    }
  }
}

TEST_CASE("the scores are those of the reference, as wrappers compare them across heads") {
  const Stream stream = random_stream(5, 29);
  const Sight sight{stream, Kept(2, range(0, 29)), range(0, 29), 29};
  for (const Method& method : kMethods) {
    if (method.safeguard) continue;
    INFO(method.call);
    Matrix scores = scores_by(method.call, stream);
    for (const int head : {0, 1}) {
      const Vector expected = method.score(sight, head);
      for (const int j : range(0, 29))
        scores[head][j] = expected[j] == kPinned ? kPinned : scores[head][j];
      CHECK_NEAR(scores[head], expected);
    }
  }
}

TEST_CASE("adakv moves budget to the head with better scores, down to the safeguard") {
  Stream stream = stream_of({{1}, {2}, {3}, {4}, {5}, {6}}, Matrix(6, {0}));
  stream.keys.push_back({{12}, {11}, {10}, {9}, {8}, {7}});
  stream.queries = stream.values = stream.keys;
  const auto keep_three = [&](const char* call) { return kept_by(call, stream, {.tokens = 3}); };
  CHECK(keep_three("adakv(knorm, 1)") == Kept{{0, 1, 2}, {3, 4, 5}});
  CHECK(keep_three("adakv(knorm, 0.7)") == Kept{{0, 1, 2, 3}, {4, 5}});
  CHECK(keep_three("adakv(knorm, 0)") == Kept{{0, 1, 2, 3, 4}, {5}});
}

TEST_CASE("the kept count is truncated in double, and ties keep the lower index") {
  const Stream equal = stream_of(Matrix(1000, {1, 0}), Matrix(1000, {1, 0}));
  CHECK(kept_by("knorm", equal, {.ratio = 0.9}) == Kept{range(0, 99)});
  CHECK(kept_by("knorm", equal, {.ratio = 0.8}) == Kept{range(0, 199)});
  CHECK(kept_by("knorm", equal, {.ratio = 0.99999}) == Kept{{0}});
}

TEST_CASE("when pinned tokens exceed the budget, sinks come first, then the newest") {
  const Stream stream = random_stream(6, 40);
  const Pressed blocks("lagkv(n_sink=2, lag_size=8)", stream, {{.tokens = 5}});
  CHECK(blocks.kept() == Kept(2, {0, 1, 37, 38, 39}));
  CHECK(blocks.warns());
  CHECK(kept_by("streaming_llm", stream, {.tokens = 3}) == Kept(2, {0, 1, 2}));
  CHECK(kept_by("adakv(snapkv(window_size=8))", stream, {.tokens = 2}) == Kept(2, {38, 39}));
  CHECK_FALSE(Pressed("snapkv(window_size=8)", stream, {{.tokens = 8}}).warns());

  Pressed decoding("decoding(snapkv(window_size=8), 1)", stream, {{.tokens = 3}, 39});
  CHECK_FALSE(decoding.warns());
  decoding.pass(1);
  CHECK(decoding.kept() == Kept(2, {37, 38, 39}));
  CHECK(decoding.warns());
}

TEST_CASE("lagkv keeps the sinks and the newest of a context below two blocks") {
  CHECK(kept_by("lagkv(n_sink=2, lag_size=8)", random_stream(7, 17), {.tokens = 5}) ==
        Kept(2, {0, 1, 14, 15, 16}));
}

TEST_CASE("random is uniform, repeats with its seed, and differs by head and layer") {
  const std::vector<Stream> layers(2, random_stream(8, 40));
  const Setup half{.budget = {.ratio = 0.5}};
  const Pressed first("random", layers, half);
  CHECK(first.kept() == Pressed("random", layers, half).kept());
  CHECK(first.kept() != Pressed("random(seed=3)", layers, half).kept());
  CHECK(first.kept()[0] != first.kept()[1]);
  CHECK(first.kept(0) != first.kept(1));

  std::vector<int> times(40);
  for (uint64_t seed = 0; seed < 200; ++seed) {
    for (const Positions& head : Pressed("random", layers[0], {half.budget, 0, seed}).kept()) {
      for (const int at : head) ++times[at];
    }
  }
  // Binomial(400, 0.5), whose standard deviation is 10.
  CHECK(std::ranges::min(times) > 160);
  CHECK(std::ranges::max(times) < 240);
}

TEST_CASE("decoding matches its reference step by step, with every scorer") {
  for (const Method& method : kMethods) {
    // The second question is as long as the target, which fires at once.
    for (const auto& [interval, buffer, question] : {std::tuple{7, 256, 3}, std::tuple{4, 1, 18}}) {
      INFO(method.call, " every ", interval);
      const Stream stream = random_stream(interval, 62);
      Pressed pressed(fmt::format("decoding({}, {}, {})", method.call, interval, buffer), stream,
                      {{.ratio = 0.25}, 24});
      DenseCache dense(stream);
      dense.pass(24);
      evict_periodically(dense, method, interval, buffer, [](int) { return 18; });
      compare_steps(pressed, dense, 24, question);
    }
  }
}

TEST_CASE("ratio_decoding matches its reference, and a given target overrides the budget") {
  const Stream stream = random_stream(9, 60);
  const auto compare = [&](const std::string& call, const std::function<int(int)>& target) {
    INFO(call);
    Pressed pressed(call, stream, {{.ratio = 0.5}, 20});
    DenseCache dense(stream);
    dense.pass(20);
    evict_periodically(dense, {"keydiff", keydiff}, 3, 256, target);
    compare_steps(pressed, dense, 20, 5);
  };
  compare("ratio_decoding(keydiff, 3)", [](int seen) { return seen / 2; });
  compare("ratio_decoding(keydiff, 3, target_compression_ratio=0.75)",
          [](int seen) { return seen / 4; });
  compare("decoding(keydiff, 3, target_size=33)", [](int) { return 33; });
}

TEST_CASE("prefill_decoding matches its reference, also from heads of uneven length") {
  const Method later{"keydiff", keydiff};
  for (const Method& first : {Method{"snapkv(window_size=4)", snapkv(4, 5)},
                              Method{"adakv(observed_attention)", observed_attention, 0.2}}) {
    INFO(first.call);
    const Stream stream = random_stream(10, 70);
    Pressed pressed(
        fmt::format("prefill_decoding({}, decoding(keydiff, 5, target_size=22))", first.call),
        stream, {{.ratio = 0.5}, 40});
    DenseCache dense(stream);
    dense.pass(40);
    first.compress(dense, range(0, 40), 40, 20);
    CHECK((dense.heads[0].size() != dense.heads[1].size()) == first.safeguard.has_value());
    evict_periodically(dense, later, 5, 256, [](int) { return 22; });
    compare_steps(pressed, dense, 40, 4);
  }
}

}  // namespace kvbench::presses
