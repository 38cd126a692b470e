// The wrappers that turn a scorer's scores into kept sets. The scores have tests of their own.
#include <algorithm>
#include <cmath>

#include "presses/dense.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

// One head whose keys are these numbers, so that knorm scores each by its negative.
Stream with_norms(const Vector& norms) {
  Matrix keys;
  for (const double length : norms) keys.push_back({length});
  return stream_of(keys, keys);
}

// A scorer's `first_stage` best, and then the best by (score + epsilon) * mean |O v|_1.
Positions critical(const Stream& stream, int head, const Vector& scores, int first_stage, int count,
                   double epsilon) {
  Vector weighed(scores.size());
  for (size_t j = 0; j < scores.size(); ++j) {
    for (const int query_head : range(3 * head, 3 * head + 3)) {
      for (const Vector& row : stream.output_projection[query_head]) {
        weighed[j] += (scores[j] + epsilon) * std::abs(dot(row, stream.values[head][j])) / 3;
      }
    }
  }
  for (const int j : best(scores, first_stage)) weighed[j] = INFINITY;
  return best(weighed, count);
}

// The tokens at these positions, with their keys as RoPE left them.
Stream keys_at(const Stream& stream, int head, const Positions& positions) {
  Matrix keys;
  for (const int at : positions) keys.push_back(key_at(stream, head, at));
  return stream_of(keys, keys);
}

Positions keydiff_among(const Stream& stream, int head, const Positions& positions, int count) {
  Positions kept = best(scores_by("keydiff", keys_at(stream, head, positions))[0], count);
  for (int& index : kept) index = positions[index];
  return kept;
}

}  // namespace

TEST_CASE("pyramidkv: the worked counts, each filled by snapkv") {
  const std::vector<Stream> layers(4, random_stream(80, 100));
  const auto lengths = [&](double beta, double ratio) {
    const std::string call = fmt::format("pyramidkv(window_size=4, beta={})", beta);
    return Pressed(call, layers, {{.ratio = ratio}}).lengths();
  };
  // From 2 * 50 - 50 / 5 down to 50 / 5.
  CHECK(lengths(5, 0.5) == std::vector{90, 63, 37, 10});
  // The top is clipped to 100 - 4, and the bottom rises to 2 * 75 - 96.
  CHECK(lengths(5, 0.25) == std::vector{96, 82, 68, 54});
  // The bottom would be below the window, so all are equal, and 9.99... is rounded.
  CHECK(lengths(5, 0.9) == std::vector{10, 10, 10, 10});
  CHECK(Pressed("pyramidkv(4, 3, 5)", layers, {{.ratio = 0.5}}).kept(2) ==
        kept_by("snapkv(4, 3)", layers[2], {.tokens = 37}));
}

TEST_CASE("per_layer gives each layer its ratio") {
  const std::vector<Stream> layers(3, with_norms({4, 1, 3, 2}));
  const Pressed pressed("per_layer(knorm, [0.5, 0, 0.75])", layers, {});
  CHECK(pressed.kept(0) == Kept{{1, 3}});
  CHECK(pressed.lengths() == std::vector{2, 4, 1});
}

TEST_CASE("criticalkv and critical_adakv keep what their reference keeps") {
  const Stream stream = random_stream(81, 50);
  const Matrix scores = scores_by("keydiff", stream);
  const Budget budget{.ratio = 0.6};
  const Kept shares = kept_by("adakv(keydiff, 0.3)", stream, budget);
  REQUIRE(shares[0].size() != shares[1].size());
  for (const double ratio : {0.0, 0.25, 0.5}) {
    Kept even;
    Kept uneven;
    for (const int head : {0, 1}) {
      even.push_back(critical(stream, head, scores[head], static_cast<int>(20 * ratio), 20, 1));
      const int count = static_cast<int>(shares[head].size());
      const int first_stage = std::max(6, static_cast<int>(count * ratio));
      uneven.push_back(critical(stream, head, scores[head], first_stage, count, 1));
    }
    const auto kept = [&](const char* call) {
      return kept_by(fmt::format(fmt::runtime(call), ratio), stream, budget);
    };
    CHECK(kept("criticalkv(keydiff, 1, {})") == even);
    CHECK(kept("critical_adakv(keydiff, 0.3, 1, {})") == uneven);
    CHECK(uneven != shares);
  }
}

TEST_CASE("chunkkv: the worked example") {
  // The chunks' mean norms are 5, 3, 4 and, of the short one, 3.5.
  Stream stream = with_norms({1, 9, 3, 3, 2, 6, 3.5});
  CHECK(kept_by("chunkkv(knorm, 2)", stream, {.ratio = 0.5}) == Kept{{2, 3, 6}});
  CHECK(kept_by("chunkkv(knorm, 2)", stream, {.ratio = 0.9}) == Kept{{2, 3}});
  CHECK(kept_by("chunkkv(knorm, 2)", stream, {.tokens = 3}) == Kept{{2, 3}});
  CHECK(kept_by("chunkkv(knorm, 8)", stream, {.ratio = 0.5}) == Kept{{0, 2, 4}});
  // A second head adds 1, 5, 1 and 5.
  stream.keys.push_back({{1}, {1}, {5}, {5}, {1}, {1}, {5}});
  stream.queries = stream.values = stream.keys;
  CHECK(kept_by("chunkkv(knorm, 2)", stream, {.ratio = 0.5}) == Kept(2, {0, 1, 4, 5}));
}

TEST_CASE("entropy_gated_chunkkv: the worked example") {
  // The scores are the squares. By mean the chunks rank 1, 2, 0, 4, 3. Chunks 1 and 3 have less
  // than the median entropy, and chunk 1 has the median mean or more, so it alone is peaked.
  const Stream stream = with_norms({3, 4, 5, 2, 10, 1, 5, 6, 5, 1, 1, 4.5, 3, 3.5, 3});
  const auto kept = [&](int count) {
    return kept_by("entropy_gated_chunkkv(cur(0, key, false, false), 3, 1)", stream,
                   {.tokens = count})[0];
  };
  CHECK(kept(4) == Positions{4, 6, 7, 8});
  CHECK(kept(6) == Positions{1, 2, 4, 6, 7, 8});
  // All chunks together take 13, and the last place goes to the best token left.
  CHECK(kept(14) == joined(range(0, 5), range(6, 15)));
}

TEST_CASE("chunks that are all too short for their scorer are refused before any context") {
  const std::vector<std::tuple<std::string, std::string, int>> floors{
      {"snapkv", "window_size", 64},
      {"criticalkv(snapkv(16))", "window_size", 16},
      {"streaming_llm(7)", "n_sink", 7},
      {"expected_attention", "n_sink", 4},
      {"cap", "n_sink", 4},
      {"compactor", "sink_size_start + sink_size_end", 12}};
  for (const auto& [scorer, parameter, tokens] : floors) {
    const std::string cause =
        fmt::format("must be over the scorer's {0} of {1}, got {1}", parameter, tokens);
    CHECK_THROWS_WITH_AS(make_press_from_call(fmt::format("chunk({}, {})", scorer, tokens)),
                         doctest::Contains(cause.c_str()), InputError);
    CHECK_NOTHROW(make_press_from_call(fmt::format("chunk({}, {})", scorer, tokens + 1)));
  }
}

TEST_CASE("chunk scores each chunk as a context of its own") {
  CHECK(kept_by("chunk(knorm, 4)", with_norms({1, 2, 3, 4, 8, 7, 6, 5, 9}), {.ratio = 0.5}) ==
        Kept{{0, 1, 6, 7, 8}});
  const Stream stream = random_stream(82, 20);
  CHECK(kept_by("chunk(streaming_llm(1), 10)", stream, {.tokens = 6}) ==
        Kept(2, {0, 8, 9, 10, 18, 19}));
  CHECK(error_of([&] { kept_by("chunk(snapkv(4), 8)", stream, {.ratio = 0.5}); }) ==
        "snapkv: needs more tokens than its window_size of 4, and there are 4 in the chunk from "
        "token 16");

  // A chunk's last query attends from its own position.
  Positions expected;
  for (const int first : {0, 10}) {
    Vector votes(10);
    for (const int query_head : range(0, 6)) {
      votes = added(votes, attention_row(stream, query_head, first + 9, range(first, first + 10)));
    }
    votes.back() = INFINITY;
    for (const int index : best(votes, 5)) expected.push_back(first + index);
  }
  CHECK(kept_by("chunk(tova, 10)", stream, {.ratio = 0.5}) == Kept(2, expected));
}

TEST_CASE("block cuts back to the budget after each block") {
  const Stream stream = random_stream(83, 61);
  Kept expected(2, range(0, 15));
  for (const int head : {0, 1}) {
    for (int seen = 15; seen < 61; seen += 7) {
      const Positions held = joined(expected[head], range(seen, std::min(61, seen + 7)));
      expected[head] = keydiff_among(stream, head, held, 15);
    }
  }
  CHECK(kept_by("block(keydiff, 7)", stream, {.ratio = 0.75}) == expected);
  CHECK(kept_by("keydiff", stream, {.ratio = 0.75}) != expected);
  CHECK(kept_by("block(streaming_llm(2), 7)", stream, {.tokens = 4}) == Kept(2, {0, 1, 59, 60}));
}

TEST_CASE("composed runs each member on what the one before it left") {
  const Stream stream = random_stream(84, 50);
  Kept expected = kept_by("snapkv(4)", stream, {.ratio = 0.5});
  for (const int head : {0, 1}) expected[head] = keydiff_among(stream, head, expected[head], 12);
  CHECK(kept_by("composed([snapkv(4), keydiff])", stream, {.ratio = 0.5}) == expected);
  CHECK(kept_by("composed([knorm, streaming_llm(1)])", with_norms({9, 4, 8, 1, 2, 7, 3, 6}),
                {.ratio = 0.5}) == Kept{{1, 6}});
}

TEST_CASE("dms evicts what scores below its threshold, once it has left the window") {
  const Stream stream = random_stream(85, 70);
  for (const bool decoding : {false, true}) {
    CAPTURE(decoding);
    Pressed pressed(fmt::format("dms(knorm, -3.5, 5, {})", decoding), stream, {{}, 30});
    DenseCache dense(stream);
    dense.evict = [&](int /*count*/) {
      for (const int head : {0, 1}) {
        std::erase_if(dense.heads[head], [&](const DenseCache::Entry& entry) {
          return entry.position < dense.seen - 5 && norm(stream.keys[head][entry.position]) > 3.5;
        });
      }
    };
    dense.pass(30);
    CHECK(dense.heads[0].size() < 25);
    if (!decoding) dense.evict = {};
    compare_steps(pressed, dense, 30, 9);
  }
}

TEST_CASE("uneven heads take no more bytes than their entries") {
  const Stream stream = random_stream(86, 200);
  for (const char* call : {"adakv(keydiff)", "critical_adakv(keydiff)", "dms(keydiff, 0, 8)"}) {
    INFO(call);
    const Pressed pressed(call, stream, {{.ratio = 0.75}});
    const Kept kept = pressed.kept();
    CHECK(kept[0].size() != kept[1].size());
    // A key and a value of 16 floats and a position for each entry, and a span for each head.
    CHECK(pressed.bytes() == std::ssize(joined(kept[0], kept[1])) * 132 + 2 * 16);
  }
}

}  // namespace kvbench::presses
