#include <algorithm>
#include <limits>

#include "presses/dense.h"
#include "presses/registry/catalog.h"

namespace kvbench::presses {
namespace {

// Follows chunked(..., chunk=8) through a context of 45 tokens, a question and an answer.
void compare_chunks(std::string_view call, const Stream& stream, DenseCache& dense, int budget,
                    const std::function<void()>& cut) {
  Pressed pressed(call, stream, {{.tokens = budget}, 45});
  dense.evict = [&](int /*count*/) {
    if (dense.seen > budget && dense.seen <= 45) cut();
  };
  dense.pass(8);
  compare_steps(pressed, dense, 45, 4);
}

}  // namespace

TEST_CASE("chunked: the worked example") {
  const Matrix keys{{1}, {5}, {2}, {6}, {3}, {0.5}};
  Pressed pressed("chunked(knorm, 2)", stream_of(keys, keys), {{.tokens = 3}});
  CHECK(pressed.kept() == Kept{{0, 1}});
  pressed.pass(pressed.next_pass(4));
  CHECK(pressed.kept() == Kept{{0, 1, 2}});
  pressed.pass(pressed.next_pass(2));
  CHECK(pressed.kept() == Kept{{0, 2, 5}});
  CHECK(pressed.most_entries() == 5);
}

TEST_CASE("chunked scores the held entries by the queries of the last chunk") {
  const Stream stream = random_stream(70, 52);
  for (const int budget : {5, 19}) {
    DenseCache dense(stream);
    compare_chunks("chunked(tova, 8)", stream, dense, budget, [&] {
      Vector scores;
      for (size_t i = 0; i < dense.heads[0].size(); ++i) {
        scores.push_back(dense.heads[0][i].last + dense.heads[1][i].last);
      }
      scores.back() = std::numeric_limits<double>::infinity();
      for (DenseCache::Head& head : dense.heads) DenseCache::keep(head, best(scores, budget));
    });
  }
}

TEST_CASE("chunked(adakv) lets heads of different lengths compete after each chunk") {
  constexpr int kBudget = 15;
  constexpr int kGuaranteed = 3;
  Stream stream = random_stream(71, 52);
  for (Vector& key : stream.keys[1]) key = added(key, key, 0.5);
  DenseCache dense(stream);
  compare_chunks("chunked(adakv(knorm), 8)", stream, dense, kBudget, [&] {
    Vector contest;
    for (const int head : {0, 1}) {
      Vector scores;
      for (const int position : DenseCache::positions_of(dense.heads[head])) {
        scores.push_back(-norm(stream.keys[head][position]));
      }
      for (const int index : best(scores, kGuaranteed)) scores[index] = 1;
      contest.insert(contest.end(), scores.begin(), scores.end());
    }
    const int border = static_cast<int>(dense.heads[0].size());
    Kept winners(2);
    for (const int index : best(contest, 2 * kBudget)) {
      winners[index < border ? 0 : 1].push_back(index < border ? index : index - border);
    }
    for (const int head : {0, 1}) DenseCache::keep(dense.heads[head], winners[head]);
  });
  CHECK(dense.heads[0].size() > dense.heads[1].size());
}

TEST_CASE("chunked is its scorer if one chunk holds the context, and none if the budget does") {
  const Stream stream = random_stream(72, 50);
  for (const std::string scorer : {"snapkv(8)", "criticalkv(tova)", "adakv(keydiff)"}) {
    CHECK(kept_by("chunked(" + scorer + ", 50)", stream, {.ratio = 0.45}) ==
          kept_by(scorer, stream, {.ratio = 0.45}));
  }
  CHECK(kept_by("chunked(knorm, 8)", stream, {.tokens = 50}) == kept_by("none", stream));
  CHECK_FALSE(parse_press("quantize(chunked(knorm))").evicts_while_decoding);
}

}  // namespace kvbench::presses
