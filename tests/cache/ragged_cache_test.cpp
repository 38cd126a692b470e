#include "cache/ragged_cache.h"

#include "cache/quantized_store.h"
#include "support/tensors.h"

namespace kvbench::cache {
namespace {

constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 16;
using Positions = std::vector<std::vector<int32_t>>;

// Entries that tell what they are: each channel of a key is 1000 * head + position, and a value
// is its negative.
NewEntries labelled(int64_t first, int64_t count) {
  const Tensor labels =
      at::arange(first, first + count, at::kFloat).unsqueeze(1).add(at::arange(kHeads).mul(1000));
  const Tensor keys = labels.unsqueeze(2).repeat({1, 1, kWidth});
  return {keys, keys.neg(), at::arange(first, first + count, at::kInt), 0, count, first};
}

RaggedCache cache_of(const NewEntries& entries) {
  return RaggedCache(kernels::KeyValues::dense(entries.keys.transpose(0, 1),
                                               entries.values.transpose(0, 1),
                                               at::arange(entries.count, at::kInt)));
}

Tensor marks_of(const Positions& heads, int64_t length) {
  Tensor marks = at::zeros({std::ssize(heads), length}, at::kBool);
  for (int64_t head = 0; head < std::ssize(heads); ++head) {
    for (const int32_t position : heads[head]) marks[head][position] = true;
  }
  return marks;
}

// By head, in order of slot. Checks that each key and value is still the one of its position.
Positions contents(const RaggedCache& cache) {
  const kernels::KeyValues entries = cache.read();
  Positions heads;
  for (int64_t head = 0; head < cache.head_count(); ++head) {
    const Tensor positions = cache.of_head(entries.positions, head);
    const Tensor labels = positions.add(1000 * (head * kHeads / cache.head_count())).unsqueeze(1);
    CHECK(cache.of_head(entries.keys, head).eq(labels).all().item<bool>());
    CHECK(cache.of_head(entries.values, head).eq(labels.neg()).all().item<bool>());
    heads.push_back(to_vector<int32_t>(positions));
  }
  return heads;
}

}  // namespace

TEST_CASE("a compacted cache allocates what its heads keep and no more") {
  const RaggedCache full = cache_of(labelled(0, 6));
  const Positions kept{{0, 2, 3, 5}, {4}};
  const RaggedCache small = full.compacted(marks_of(kept, 6));
  CHECK(contents(small) == kept);
  CHECK(small.held(6).equal(marks_of(kept, 6)));
  // Five entries of 64 + 64 + 4 bytes, and two spans of 16.
  CHECK(small.bytes() == 692);
  CHECK(full.bytes_for(5) == 692);
}

TEST_CASE("copies of a head keep entries of their own, and all receive its new ones") {
  RaggedCache cache = cache_of(labelled(0, 3)).compacted(marks_of({{0}, {1}, {2}, {0, 1}}, 3));
  cache.append(labelled(3, 1));
  CHECK(contents(cache) == Positions{{0, 3}, {1, 3}, {2, 3}, {0, 1, 3}});
}

TEST_CASE("evicting and overwriting move one slot, inside the same allocation") {
  RaggedCache cache = cache_of(labelled(0, 5));
  const void* const storage = cache.read().keys.data_ptr();
  cache.remove(to_tensor(std::vector<int64_t>{1, 4}));
  CHECK(contents(cache) == Positions{{0, 4, 2, 3}, {0, 1, 2, 3}});
  cache.append(labelled(5, 1));
  cache.place(labelled(6, 1), std::vector<int64_t>{2, RaggedCache::kSkip});
  CHECK(contents(cache) == Positions{{0, 4, 6, 3, 5}, {0, 1, 2, 3, 5}});
  cache.overwrite(labelled(7, 1), to_tensor(std::vector<int64_t>{4, 0}));
  CHECK(contents(cache) == Positions{{0, 4, 6, 3, 7}, {7, 1, 2, 3, 5}});
  CHECK(cache.read().keys.data_ptr() == storage);
}

TEST_CASE("a cache grows no further than its limit") {
  RaggedCache cache = cache_of(labelled(0, 4));
  cache.limit_growth(6);
  cache.append(labelled(4, 1));
  CHECK(cache.slots() == 6 * kHeads);
}

TEST_CASE("random edits leave what lists of positions predict, and state follows its entry") {
  Random random(5);
  RaggedCache cache = cache_of(labelled(0, 3));
  cache.set_state(cache.positions().to(at::kFloat).unsqueeze(1));
  Positions expected{{0, 1, 2}, {0, 1, 2}};
  for (int32_t next = 3; next < 300;) {
    const int32_t first_new = next;
    const auto count = static_cast<int32_t>(1 + random.below(5));
    cache.append(labelled(next, count));
    for (; next < first_new + count; ++next) {
      for (auto& head : expected) head.push_back(next);
    }
    std::vector<int64_t> victims;
    for (auto& head : expected) {
      victims.push_back(random.below(std::ssize(head)));
      head[victims.back()] = head.back();
      head.pop_back();
    }
    cache.remove(to_tensor(victims));
    if (random.below(10) == 0) {
      const Tensor kept = kernels::random_tensor(random, {kHeads, cache.slots() / kHeads});
      // Equally many of each head, and not the same ones.
      const Tensor order = cache.by_head(kept.flatten()).argsort(/*stable=*/true, 1);
      kept.fill_(1).scatter_(1, order.slice(1, 0, order.size(1) / 4), 0);
      const Tensor flags = kept.flatten().to(at::kBool);
      for (int64_t head = 0; head < kHeads; ++head) {
        const Tensor own = cache.of_head(flags, head);
        expected[head] = to_vector<int32_t>(to_tensor(expected[head]).masked_select(own));
      }
      cache.retain(flags);
    }
    REQUIRE(contents(cache) == expected);
    const Tensor wanted = cache.positions().masked_fill(cache.positions().ge(first_new), 0);
    for (int64_t head = 0; head < kHeads; ++head) {
      CHECK(kernels::largest_difference(cache.of_head(cache.state(), head).squeeze(1),
                                        cache.of_head(wanted, head)) == 0);
    }
    cache.state().copy_(cache.positions().unsqueeze(1));
  }
}

TEST_CASE("a quantised entry is within half a step, and never changes again") {
  using Sharing = Quantization::Sharing;
  Random random(6);
  for (const Sharing sharing : {Sharing::kSlot, Sharing::kChannel, Sharing::kToken}) {
    for (const int64_t bits : {2, 4, 8}) {
      CAPTURE(bits);
      const Tensor all = kernels::random_tensor(random, {60, kHeads, kWidth});
      const Tensor order = at::arange(60, at::kInt);
      RaggedCache cache = cache_of({all.narrow(0, 0, 24), all.narrow(0, 0, 24), order, 0, 24});
      const Quantization format{.bits = bits, .sharing = sharing, .group_size = 4};
      cache.recode({quantized(format), quantized(format)});
      const auto entries = [&] {
        const Tensor positions = cache.by_head(cache.positions()).to(at::kLong);
        const Tensor places = positions.unsqueeze(2).expand({-1, -1, kWidth});
        return at::zeros({kHeads, 60, kWidth}).scatter(1, places, cache.by_head(cache.read().keys));
      };
      const Tensor before = entries();
      for (int64_t token = 24; token < 60; ++token) {
        cache.append({all, all, order, token, 1, token});
        if (token % 3 == 0)
          cache.remove(to_tensor(std::vector{random.below(20), random.below(20)}));
        cache.settle();
      }
      const Tensor held = cache.held(60).unsqueeze(2);
      const double error = kernels::largest_difference(entries(), all.transpose(0, 1).mul(held));
      // No range is wider than 2.
      const double half_step = 1.0 / ((1 << bits) - 1);
      CHECK(error <= half_step + 1e-6);
      CHECK(error > half_step / 4);
      CHECK(entries().narrow(1, 0, 24).equal(before.mul(held).narrow(1, 0, 24)));
    }
  }
}

}  // namespace kvbench::cache
