// cold_prompt, cold_cache and fastgen.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "presses/dense.h"

namespace kvbench::presses {
namespace {

using Entry = DenseCache::Entry;
using Head = DenseCache::Head;

const Stream kExample = weighted_stream({{4, 1, 6, 1, 1, 1, 1, 2, 1, 2}});

double column_mean(const Entry& entry, int tokens) {
  return mean(entry.sums) / (tokens - entry.position);
}

// Over the last `length` observations, or all for 0.
double mean_observation(const Entry& entry, size_t length) {
  const size_t count = length == 0 ? entry.history.size() : std::min(length, entry.history.size());
  return mean(Vector(entry.history.end() - static_cast<int>(count), entry.history.end()));
}

struct ColdReference {
  std::string strategy;
  std::string prompt = strategy;
  int history = 0;
  bool thresholding = false;

  static constexpr int kSinks = 2;
  static constexpr int kRecent = 3;
  static constexpr int kWindow = 16;

  [[nodiscard]] std::string call() const {
    const std::string options = fmt::format("n_sink={}, n_recent={}", kSinks, kRecent);
    const std::string compressor =
        prompt == "feed" ? prompt : fmt::format("cold_prompt({}, {})", prompt, options);
    return fmt::format("cold_cache({}, {}, history={}, thresholding={}, prompt={})", strategy,
                       options, history, thresholding, prompt == strategy ? "None" : compressor);
  }

  [[nodiscard]] Vector priorities(const Stream& stream, int head, int n) const {
    Vector votes(n);
    for (const int query_head : range(3 * head, 3 * head + 3)) {
      for (const int query : range(n - kWindow, n)) {
        const Vector row = attention_row(stream, query_head, query, range(0, n));
        for (const int j : range(0, n)) votes[j] += row[j];
      }
    }
    Vector result;
    for (const int j : range(0, n)) {
      const bool is_protected =
          j < kSinks || j >= n - (prompt == "heavy_hitter" ? kWindow : kRecent);
      double& priority = result.emplace_back(INFINITY);
      if (prompt == "keep_it_odd") {
        priority = (is_protected ? 2 * n : j) - (j % 2 == 0 ? n : 0);
      } else if (prompt == "recent_global") {
        if (j >= kSinks) priority = j;
      } else if (prompt == "l2") {
        if (!is_protected) priority = -norm(key_at(stream, head, j));
      } else if (!is_protected) {
        priority = mean(Vector(votes.begin() + std::max(0, j - 2), votes.begin() + j + 3));
      }
    }
    return result;
  }

  void observe(Head& head, const std::function<double(const Entry&)>& weight) const {
    for (Entry& entry : head) {
      const bool reaches = weight(entry) >= 1.0 / std::ssize(head);
      entry.history.push_back(thresholding ? static_cast<double>(reaches) : weight(entry));
    }
  }

  // The least goes.
  [[nodiscard]] double worth(const Stream& stream, int head, const Entry& entry, int now) const {
    if (entry.position < kSinks) return INFINITY;
    if (strategy == "recent_global") return entry.position;
    if (entry.position >= now - kRecent) return INFINITY;
    if (strategy == "keep_it_odd") return entry.position % 2;
    if (strategy == "l2") return -norm(key_at(stream, head, entry.position));
    return mean_observation(entry, history);
  }

  void start(DenseCache& cache, int context, int capacity) const {
    const int n = prompt == "feed" ? std::min(context, capacity - 1) : context;
    cache.pass(n);
    for (const int head : range(0, cache.stream.heads())) {
      if (n > capacity) {
        DenseCache::keep(cache.heads[head], best(priorities(cache.stream, head, n), capacity));
      }
      observe(cache.heads[head], [&](const Entry& entry) { return column_mean(entry, n); });
    }
    cache.admit = [=, this, &cache](int head, const Entry& entry) {
      Head& slots = cache.heads[head];
      if (std::ssize(slots) < capacity) return slots.push_back(entry);
      *std::ranges::min_element(slots, {}, [&](const Entry& old) {
        return worth(cache.stream, head, old, entry.position);
      }) = entry;
    };
    cache.evict = [this, &cache](int /*count*/) {
      for (Head& head : cache.heads) observe(head, &Entry::last);
    };
  }
};

struct HybridPolicy {
  std::string text;
  bool special = false;
  bool punctuation = false;
  double window = 0;
  double heavy = 0;

  static constexpr int kSinks = 2;

  [[nodiscard]] bool guards(Token token) const {
    return text == "full" || (special && token == kSpecial) ||
           (punctuation && (token == kComma || token == kBlank));
  }

  // The last query's set and the recovery, for a head that holds the whole context.
  [[nodiscard]] std::pair<Positions, double> profile(const DenseCache& cache, int head) const {
    const int n = cache.seen;
    const int width = window > 0 ? std::max(1, static_cast<int>(window * n)) : 0;
    std::vector<int> fixed(n);
    const auto gives = [&](int query, int key) { return fixed[key] != 0 || key > query - width; };
    Vector means;
    for (const int j : range(0, n)) {
      fixed[j] = j < kSinks || guards(cache.stream.tokens[j]) ? 1 : 0;
      means.push_back(gives(n - 1, j) ? -1 : column_mean(cache.heads[head][j], n));
    }
    for (const int j : best(means, static_cast<int>(std::ceil(heavy * n)))) {
      if (means[j] >= 0) fixed[j] = 1;
    }
    double recovery = 0;
    for (const int query_head : range(3 * head, 3 * head + 3)) {
      for (const int query : range(0, n)) {
        const Vector row = attention_row(cache.stream, query_head, query, range(0, query + 1));
        for (const int j : range(0, query + 1)) recovery += gives(query, j) ? row[j] / (3 * n) : 0;
      }
    }
    Positions kept = range(0, n);
    std::erase_if(kept, [&](int j) { return !gives(n - 1, j); });
    return {kept, recovery};
  }

  void admit(Head& head, const Entry& entry, const Tokens& tokens, int context) const {
    const auto is_guarded = [&](const Entry& old) { return guards(tokens[old.position]); };
    const auto recent = std::lrint(window * context);
    const auto budget =
        kSinks + std::ranges::count_if(head, is_guarded) + recent + std::lrint(heavy * context);
    if (is_guarded(entry) || std::ssize(head) < budget) return head.push_back(entry);
    if (window == 0 && heavy == 0) return;
    *std::ranges::min_element(head, {}, [&](const Entry& old) -> double {
      if (old.position < kSinks || is_guarded(old) || old.position > entry.position - recent) {
        return INFINITY;
      }
      return heavy > 0 ? mean_observation(old, 400) : old.position;
    }) = entry;
  }
};

// Returns the index of the policy that each head got.
Positions compare_fastgen(const std::string& list, const std::vector<HybridPolicy>& policies,
                          double least, const Stream& stream, int context) {
  INFO(list, " at ", least);
  DenseCache dense(stream);
  dense.pass(context);
  Positions chosen;
  Vector recoveries;
  for (const int head : range(0, stream.heads())) {
    int index = 0;
    while (index + 1 < std::ssize(policies) && policies[index].profile(dense, head).second < least)
      ++index;
    const auto [kept, recovery] = policies[index].profile(dense, head);
    chosen.push_back(index);
    recoveries.push_back(recovery);
    DenseCache::keep(dense.heads[head], kept);
    for (Entry& entry : dense.heads[head]) entry.history = {column_mean(entry, context)};
  }
  dense.admit = [&](int head, const Entry& entry) {
    policies[chosen[head]].admit(dense.heads[head], entry, stream.tokens, context);
  };
  dense.evict = [&](int /*count*/) {
    for (Head& head : dense.heads) {
      for (Entry& entry : head) entry.history.push_back(entry.last);
    }
  };
  Pressed pressed(fmt::format("fastgen({}, {}, n_sink=2)", list, least), stream,
                  {.context = context});
  CHECK_NEAR(pressed.metric("recovery"), mean(recoveries));
  compare_steps(pressed, dense, context, 5);
  return chosen;
}

}  // namespace

TEST_CASE("cold_prompt: the worked examples") {
  const auto keep_six = [](std::string_view arguments, const Stream& stream) {
    return kept_by(fmt::format("cold_prompt({}, n_recent=2)", arguments), stream, {.tokens = 6});
  };
  const Matrix norms{{9}, {3}, {1}, {4}, {7}, {5}, {2}, {6}, {8}, {9}};
  CHECK(keep_six("recent_global", kExample) == Kept{{0, 5, 6, 7, 8, 9}});
  CHECK(keep_six("keep_it_odd", kExample) == Kept{{0, 3, 5, 7, 8, 9}});
  CHECK(keep_six("l2", stream_of(norms, norms)) == Kept{{0, 1, 2, 6, 8, 9}});

  const std::string heavy = "cold_prompt(heavy_hitter, window_size=2, kernel_size=3)";
  const Vector pooled = scores_by(heavy, kExample)[0];
  CHECK_NEAR(Vector(&pooled[1], &pooled[8]), .1935, .1407, .1407, .0528, .0528, .0704, .0704);
  const Pressed cache("cold_cache(heavy_hitter, n_recent=2, prompt=" + heavy + ")", kExample,
                      {{.tokens = 6}});
  CHECK(cache.kept() == Kept{{0, 1, 2, 3, 8, 9}});
  CHECK_NEAR(cache.handed_over(), .4015, .0837, .4152, .0661, .0528, .1);

  const Vector row = attention_row(kExample, 0, 9, range(0, 10));
  double loss = 1;
  for (const int at : cache.slots()) loss -= row[at];
  CHECK_NEAR(Vector{loss}, 0.25);
}

TEST_CASE("cold_cache: the worked example of two steps") {
  // Once token 4 has replaced token 1, its weights are .5, .15, .05 and .3 in order of slot.
  const Stream stream = weighted_stream({{.5, 1, .05, .3, .15, 1}});
  Pressed pressed("cold_cache(heavy_hitter, n_recent=1, prompt=knorm)", stream,
                  {.budget = {.tokens = 4}, .context = 4, .state = {.3, .1, .4, .2}});
  pressed.pass(1);
  CHECK(pressed.slots() == Positions{0, 4, 2, 3});
  pressed.pass(1);
  CHECK(pressed.slots() == Positions{0, 4, 5, 3});
}

TEST_CASE("cold_cache matches its reference step by step") {
  std::vector<ColdReference> references{
      {"l2", "heavy_hitter"}, {"heavy_hitter", "recent_global"}, {"keep_it_odd", "l2"}};
  for (const char* strategy : {"recent_global", "keep_it_odd", "l2", "heavy_hitter"}) {
    references.insert(references.end(), {{strategy}, {strategy, "feed"}});
  }
  for (const char* prompt : {"heavy_hitter", "feed"}) {
    for (const auto& [history, thresholding] :
         {std::pair{1, false}, {4, false}, {400, false}, {0, true}, {5, true}}) {
      references.push_back({"heavy_hitter", prompt, history, thresholding});
    }
  }
  for (const ColdReference& reference : references) {
    for (const int context : {9, 22, 41}) {  // below, at and above the capacity
      INFO(reference.call(), " on ", context);
      const Stream stream = random_stream(context, context + 35);
      Pressed pressed(reference.call(), stream, {{.tokens = 22}, context});
      DenseCache dense(stream);
      reference.start(dense, context, 22);
      compare_steps(pressed, dense, context, 6);
    }
  }
}

TEST_CASE("cold_cache with the strategy full only compresses the prompt") {
  const Stream stream = random_stream(13, 40);
  Pressed pressed("cold_cache(full, prompt=streaming_llm)", stream, {{.tokens = 6}, 20});
  DenseCache dense(stream);
  dense.pass(20);
  for (Head& head : dense.heads) DenseCache::keep(head, {0, 1, 2, 3, 18, 19});
  compare_steps(pressed, dense, 20, 5);
}

TEST_CASE("cold_cache with the strategy random draws one open slot for all heads, uniformly") {
  for (const bool feeds : {false, true}) {
    const Stream stream = random_stream(14, 430);
    Pressed pressed(fmt::format("cold_cache(random, 2, 3, {})", feeds ? "feed" : "None"), stream,
                    {{.tokens = 9}, 30});
    const Positions prompt = pressed.kept()[0];
    CHECK(prompt.size() == (feeds ? 8 : 9));
    for (const int at : {0, 1, pressed.seen() - 3, pressed.seen() - 2, pressed.seen() - 1}) {
      CHECK(std::ranges::count(prompt, at) == 1);
    }
    DenseCache dense(stream);
    dense.pass(pressed.seen());
    for (Head& head : dense.heads) DenseCache::keep(head, prompt);
    // The reference cannot know the draws, so it follows them and judges them.
    std::vector<int> times_by_age(4);
    dense.admit = [&](int head, const Entry& entry) {
      Head& slots = dense.heads[head];
      if (slots.size() < 9) return slots.push_back(entry);
      const Positions now = pressed.slots();
      Entry& victim = slots.at(std::ranges::find(now, entry.position) - now.begin());
      REQUIRE((victim.position >= 2 && victim.position < entry.position - 3));
      const auto is_older = [&](const Entry& old) { return old.position < victim.position; };
      if (head == 0) ++times_by_age.at(std::ranges::count_if(slots, is_older) - 2);
      victim = entry;
    };
    compare_steps(pressed, dense, 30, 5);
    // About Binomial(410, 0.25), whose standard deviation is 9.
    CHECK(std::ranges::min(times_by_age) > 67);
    CHECK(std::ranges::max(times_by_age) < 138);
  }
}

TEST_CASE("cold_cache never holds more than its budget of 64 over 512 new tokens") {
  const Stream stream = random_stream(15, 32 + 512);
  for (const char* strategy : {"recent_global", "random", "keep_it_odd", "l2", "heavy_hitter"}) {
    INFO(std::string(strategy));
    Pressed pressed(fmt::format("cold_cache({})", strategy), stream, {{.tokens = 64}, 32});
    pressed.generate_until(64);
    const int64_t bytes = pressed.bytes();
    pressed.generate_until(stream.length());
    CHECK(pressed.most_entries() == 64);
    CHECK(pressed.peak_bytes() == bytes);
  }
}

TEST_CASE("cold_cache still evicts with a recent window of zero") {
  const Matrix norms{{1}, {2}, {3}, {9}, {1}};
  Pressed pressed("cold_cache(l2, n_recent=0)", stream_of(norms, norms), {{.tokens = 3}, 3});
  pressed.generate_until(5);
  CHECK(pressed.kept() == Kept{{0, 1, 4}});
}

TEST_CASE("fastgen: the worked example") {
  const auto run = [](double least) {
    return Pressed(fmt::format("fastgen([window:0.2, window:0.2+heavy:0.1], {}, n_sink=1)", least),
                   kExample);
  };
  CHECK_NEAR(run(0.6).metric("recovery"), 0.6357);
  CHECK(run(0.6).kept() == Kept{{0, 8, 9}});
  CHECK_NEAR(run(0.8).metric("recovery"), 0.8634);
  CHECK(run(0.8).kept() == Kept{{0, 2, 8, 9}});
  CHECK(run(0.99).kept() == Kept{{0, 2, 8, 9}});  // none qualifies, so the last is used
}

TEST_CASE("fastgen: full satisfies a recovery of 1") {
  for (const int length : range(20, 30)) {
    CHECK(kept_by("fastgen([full, special], 1)", random_stream(length, length)) ==
          Kept(2, range(0, length)));
  }
}

TEST_CASE("fastgen knows special tokens, chat markers and punctuation") {
  Stream stream = weighted_stream({Vector(10, 1)});
  stream.tokens = {kWord,         kComma, kInst,    kOpenBracket, kInst,
                   kCloseBracket, kWord,  kSpecial, kBlank,       kWord};
  CHECK(kept_by("fastgen([special], n_sink=1)", stream) == Kept{{0, 3, 4, 5, 7}});
  CHECK(kept_by("fastgen([punc], n_sink=1)", stream) == Kept{{0, 1, 8}});
}

TEST_CASE("fastgen matches its reference step by step, under each shipped policy") {
  const std::vector<HybridPolicy> fastgen{
      {"special", true},
      {"special+punc", true, true},
      {"special+punc+heavy:0.3", true, true, 0, 0.3},
      {"special+punc+heavy:0.3+window:0.3", true, true, 0.3, 0.3},
      {"full"}};
  const std::vector<HybridPolicy> hybrid{{"window:0.1", false, false, 0.1},
                                         {"window:0.1+heavy:0.25", false, false, 0.1, 0.25},
                                         {"window:0.1+heavy:0.5", false, false, 0.1, 0.5},
                                         {"full"}};
  const Stream stream = random_stream(16, 75, 6);
  DenseCache whole(stream);
  whole.pass(43);
  for (const auto& [name, list] : {std::pair{"fastgen", fastgen}, {"hybrid", hybrid}}) {
    for (int index = 0; index < std::ssize(list); ++index) {
      // Between the heads' recoveries, so that one takes this policy and the other a dearer one.
      const double least =
          std::midpoint(list[index].profile(whole, 0).second, list[index].profile(whole, 1).second);
      const Positions chosen = compare_fastgen(name, list, least - 1e-5, stream, 43);
      CHECK(std::ranges::min(chosen) == index);
      CHECK((chosen[0] == chosen[1]) == (list[index].text == "full"));
    }
  }
}

TEST_CASE("fastgen forgets observations after 400 steps") {
  compare_fastgen("[window:0.1+heavy:0.5]", {{"", false, false, 0.1, 0.5}}, 0,
                  random_stream(17, 900), 24);
}

}  // namespace kvbench::presses
