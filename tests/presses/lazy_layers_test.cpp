// simlayerkv and lighttransfer.
#include <algorithm>

#include "presses/dense.h"

namespace kvbench::presses {
namespace {

const Stream kLazyExample = weighted_stream({{8, 1, 1, 1, 1, 2, 2, 4}});

std::string example_call(std::string_view arguments, double threshold = 0.6) {
  return fmt::format("simlayerkv({}, n_initial=1, n_recent=3, {})", threshold, arguments);
}

// The mean weight of the queries on the keys that `counts(query, key)` picks.
double plain_mass(const Stream& stream, const Positions& queries,
                  const std::function<bool(int, int)>& counts) {
  Vector masses;
  for (const int head : range(0, stream.query_heads())) {
    for (const int query : queries) {
      const Vector row = attention_row(stream, head, query, range(0, query + 1));
      double& mass = masses.emplace_back();
      for (const int key : range(0, query + 1)) mass += counts(query, key) ? row[key] : 0;
    }
  }
  return mean(masses);
}

}  // namespace

TEST_CASE("simlayerkv: the worked example in each form") {
  const auto check = [](std::string_view arguments, double mass, const Positions& kept) {
    INFO(std::string(arguments));
    const Pressed lazy(example_call(arguments), kLazyExample);
    CHECK_NEAR(lazy.metric("lazy_mass"), mass);
    CHECK(lazy.kept() == Kept{kept});
    // A layer is lazy only strictly above the threshold.
    CHECK(kept_by(example_call(arguments, lazy.metric("lazy_mass")[0]), kLazyExample) ==
          Kept{range(0, 8)});
  };
  check("n_last=1", 0.65, {0, 6, 7});
  check("n_last=2", 0.675, {0, 7});
  check("form=lse, n_last=2", 0.775, {0, 5, 6, 7});
  check("form=lse, n_last=1", 0.8, {0, 5, 6, 7});
  check("form=prefill, n_last=2, span=3", 0.7, {0, 5, 6, 7});

  Pressed decode(example_call("form=decode"), kLazyExample, {.context = 7});
  CHECK(decode.kept() == Kept{range(0, 7)});
  decode.generate_until(8);
  CHECK_NEAR(decode.metric("lazy_mass"), 0.8);
  CHECK(decode.kept() == Kept{{0, 5, 6, 7}});
}

TEST_CASE("simlayerkv: a threshold of 1 only measures") {
  const Pressed pressed(example_call("form=lse, n_last=2", 1), kLazyExample);
  CHECK_NEAR(pressed.metric("lazy_mass"), 0.775);
  CHECK(pressed.kept() == Kept{range(0, 8)});
}

TEST_CASE("simlayerkv: the default window evicts nothing below 1,030 tokens") {
  const auto length_of = [](const char* call, int tokens) {
    return Pressed(call, weighted_stream({Vector(tokens, 1)})).lengths()[0];
  };
  CHECK(length_of("simlayerkv(0)", 1029) == 1029);
  CHECK(length_of("simlayerkv(0)", 1030) == 4 + 1023);
  CHECK(length_of("simlayerkv(0, lse)", 1030) == 4 + 1020);
  CHECK(length_of("simlayerkv(0, prefill)", 1030) == 4 + 1024);
}

TEST_CASE("simlayerkv: each form matches its reference, on either side of the threshold") {
  constexpr int kContext = 37;
  constexpr int kQuestion = 4;
  struct Form {
    std::string arguments;
    Positions queries;
    std::function<bool(int, int)> is_recent;
    int kept_recent;
  };
  const std::vector<Form> forms{
      {"n_last=3", range(34, 37), [](int, int key) { return key >= 25 && key < 34; }, 6},
      {"form=lse, n_last=12", range(25, 37), [](int, int key) { return key >= 28; }, 9},
      {"form=lse, n_last=50", range(0, 37), [](int, int key) { return key >= 28; }, 9},
      {"form=prefill, span=6", range(5, 37), [](int i, int key) { return key >= i - 6 && key < i; },
       9},
      {"form=decode", {41}, [](int, int key) { return key >= 33; }, 9}};
  for (const Form& form : forms) {
    for (const auto& [offset, window] : {std::pair{-0.01, 0}, {0.01, 0}, {-0.01, 20}}) {
      INFO(form.arguments, ", offset ", offset, ", sliding window ", window);
      Stream stream = random_stream(11, 50);
      stream.spec.sliding_window = window;
      const double mass = plain_mass(stream, form.queries, [&](int query, int key) {
        return key < 2 || form.is_recent(query, key);
      });
      DenseCache dense(stream);
      dense.evict = [&, is_lazy = offset < 0](int /*count*/) {
        if (!is_lazy || dense.seen != form.queries.back() + 1) return;
        const Positions ends = joined({0, 1}, range(dense.seen - form.kept_recent, dense.seen));
        for (DenseCache::Head& head : dense.heads) DenseCache::keep(head, ends);
      };
      dense.pass(kContext);
      Pressed pressed(
          fmt::format("simlayerkv({}, n_initial=2, n_recent=9, {})", mass + offset, form.arguments),
          stream, {.context = kContext});
      compare_steps(pressed, dense, kContext, kQuestion);
      CHECK_NEAR(pressed.metric("lazy_mass"), mass);
    }
  }
}

TEST_CASE("simlayerkv: the decode form decides once, even if the cache is still short then") {
  Pressed pressed("simlayerkv(0, decode, n_recent=8)", random_stream(12, 30), {.context = 11});
  pressed.generate_until(30);
  CHECK(pressed.kept() == Kept(2, range(0, 30)));
}

TEST_CASE("lighttransfer makes the laziest layers lazy, as many as the budget takes") {
  // The sink and the last three hold 8/12, 16/20, 8/24 and 12/16 of the last query's attention.
  const std::vector<Stream> layers{weighted_stream({{2, 1, 1, 1, 1, 2, 2, 2}}), kLazyExample,
                                   weighted_stream({{2, 4, 4, 4, 4, 2, 2, 2}}),
                                   weighted_stream({{3, 1, 1, 1, 1, 3, 3, 3}})};
  const auto run = [&](const Budget& budget) {
    return Pressed("lighttransfer(n_last=1, n_recent=3, n_initial=1)", layers, {budget});
  };
  using Lengths = std::vector<int>;
  CHECK_NEAR(run({.ratio = 0.25}).metric("lazy_mass"), 2.0 / 3, 0.8, 1.0 / 3, 0.75);
  CHECK(run({.ratio = 0.125}).lengths() == Lengths{8, 4, 8, 8});
  CHECK(run({.ratio = 0.25}).lengths() == Lengths{8, 4, 8, 4});
  CHECK(run({.ratio = 0.26}).lengths() == Lengths{4, 4, 8, 4});
  CHECK(run({.tokens = 6}).lengths() == Lengths{8, 4, 8, 4});
  CHECK(run({.ratio = 0.25}).kept(1) == Kept{{0, 5, 6, 7}});
  CHECK_FALSE(run({.ratio = 0.5}).warns());
  CHECK(run({.ratio = 0.75}).lengths() == Lengths{4, 4, 4, 4});
  CHECK(run({.ratio = 0.75}).warns());
  CHECK(Pressed("lighttransfer", layers, {{.ratio = 0.5}}).lengths() == Lengths{8, 8, 8, 8});
}

}  // namespace kvbench::presses
