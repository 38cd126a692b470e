#include <algorithm>
#include <cmath>

#include "presses/dense.h"

namespace kvbench::presses {
namespace {

// To the 11 bits of a normal float16.
double as_half(double value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, 11)), exponent - 11);
}

// Rounds the numbers in a box of heads, tokens and channels to the grid of their range.
void round_box(std::vector<Matrix>& vectors, const Positions& heads, const Positions& tokens,
               const Positions& channels, int bits, bool half_ranges) {
  std::vector<double*> numbers;
  for (const int head : heads) {
    for (const int token : tokens) {
      for (const int channel : channels) numbers.push_back(&vectors[head][token][channel]);
    }
  }
  const auto [least, most] = std::ranges::minmax(numbers, {}, [](const double* x) { return *x; });
  const double top = (1 << bits) - 1;
  const double exact_step = std::max(*most - *least, 1e-6) / top;
  const double step = half_ranges ? as_half(exact_step) : exact_step;
  const double low = half_ranges ? as_half(*least) : *least;
  for (double* x : numbers)
    *x = low + step * std::clamp(std::nearbyint((*x - low) / step), 0.0, top);
}

// Without RoPE, so that the reference can round the stream itself.
Stream unturned_stream(uint64_t seed, int length) {
  Stream stream = random_stream(seed, length);
  stream.spec.rope = {};
  return stream;
}

}  // namespace

TEST_CASE("quantize: the worked example of two bits") {
  const Matrix row{{-1, -0.2, 0.6, 2}};
  for (const char* call : {"quantize(bits=2)", "quantize(bits=2, scheme=kivi, residual=0)"}) {
    CHECK_NEAR(Pressed(call, stream_of(row, row)).stored_values()[0][0], -1, 0, 1, 2);
  }
  CHECK_NEAR(Pressed("quantize(bits=2)", stream_of(row, row)).stored_keys()[0][0], -1, 0, 1, 2);

  // kivi takes the keys by channel, so there the example is a column.
  const Matrix column{{-1, 5, 0, 0}, {-0.2, 5, 0, 0}, {0.6, 5, 0, 0}, {2, 5, 0, 0}, {0.3, 4, 0, 0}};
  const Matrix keys =
      Pressed("quantize(bits=2, scheme=kivi, group_size=4, residual=1)", stream_of(column, column))
          .stored_keys()[0];
  for (const int token : range(0, 4)) CHECK_NEAR(keys[token], token - 1.0, 5, 0, 0);
  CHECK_NEAR(keys[4], column[4]);
}

TEST_CASE("quantize rounds halves to the even code") {
  const Matrix row{{0, 0.5, 1.5, 3}};
  CHECK_NEAR(Pressed("quantize(bits=2)", stream_of(row, row)).stored_keys()[0][0], 0, 0, 2, 3);
}

TEST_CASE("quantize(slot) matches its reference step by step, over presses that evict") {
  for (const int bits : {2, 4, 8}) {
    for (const std::string inner : {"none", "streaming_llm(n_sink=1)", "cold_cache"}) {
      INFO(inner, " in ", bits, " bits");
      Stream stream = unturned_stream(bits, 50);
      Pressed pressed(fmt::format("quantize({}, {})", inner, bits), stream, {{.tokens = 12}, 20});
      DenseCache dense(stream);
      // A token is exact during its own pass, and rounded once after it.
      dense.evict = [&](int count) {
        for (const int token : range(dense.seen - count, dense.seen)) {
          round_box(stream.keys, {0, 1}, {token}, range(0, 16), bits, false);
          round_box(stream.values, {0, 1}, {token}, range(0, 16), bits, false);
        }
      };
      dense.pass(20);
      for (DenseCache::Head& head : dense.heads) {
        if (inner != "none") DenseCache::keep(head, joined({0}, range(9, 20)));
      }
      dense.admit = [&](int head, const DenseCache::Entry& entry) {
        if (inner == "cold_cache") dense.heads[head].erase(dense.heads[head].begin() + 1);
        dense.heads[head].push_back(entry);
      };
      compare_steps(pressed, dense, 20, 4);
    }
  }
}

TEST_CASE("quantize(kivi) matches its reference step by step, also on uneven heads") {
  constexpr int kGroup = 8;
  constexpr int kResidual = 5;
  for (const int bits : {2, 4, 8}) {
    for (const std::string inner : {"none", "adakv(knorm)"}) {
      INFO(inner, " in ", bits, " bits");
      Stream stream = unturned_stream(10 + bits, 60);
      const Setup setup{.budget = {.tokens = 19}, .context = 30};
      Pressed pressed(fmt::format("quantize({}, {}, kivi, {}, {})", inner, bits, kGroup, kResidual),
                      stream, setup);
      const Kept kept = Pressed(inner, stream, setup).kept();
      DenseCache dense(stream);
      dense.pass(30);
      for (const int head : {0, 1}) DenseCache::keep(dense.heads[head], kept[head]);
      std::vector<int> keys_done(2);
      std::vector<int> values_done(2);
      dense.evict = [&](int /*count*/) {
        for (const int head : {0, 1}) {
          const Positions held = dense.kept()[head];
          const int due = static_cast<int>(held.size()) - kResidual;
          for (int& done = keys_done[head]; done + kGroup <= due; done += kGroup) {
            const Positions tokens(&held[done], &held[done + kGroup]);
            for (const int c : range(0, 16))
              round_box(stream.keys, {head}, tokens, {c}, bits, true);
          }
          for (int& done = values_done[head]; done < due; ++done) {
            for (const int c : {0, kGroup}) {
              round_box(stream.values, {head}, {held[done]}, range(c, c + kGroup), bits, true);
            }
          }
        }
      };
      dense.evict(0);
      compare_steps(pressed, dense, 30, 11);
    }
  }
}

TEST_CASE("quantize really packs: four bits take at most 20% of float32, ranges included") {
  Stream stream = unturned_stream(31, 2048);
  for (auto* heads : {&stream.queries, &stream.keys, &stream.values}) {
    for (Matrix& head : *heads) {
      for (Vector& vector : head) vector.resize(64, 0.5);
    }
  }
  constexpr int64_t kNumbers = 2 * 2 * 2048 * 64;
  for (const char* scheme : {"slot", "kivi"}) {
    const auto bytes_at = [&](int bits) {
      return Pressed(fmt::format("quantize(bits={}, scheme={})", bits, scheme), stream).bytes();
    };
    INFO(std::string(scheme));
    CHECK(bytes_at(4) > kNumbers / 2);
    CHECK(bytes_at(4) <= kNumbers * 4 / 5);
    CHECK(bytes_at(4) - bytes_at(2) == kNumbers / 4);
    CHECK(bytes_at(8) - bytes_at(4) == kNumbers / 2);
  }
}

}  // namespace kvbench::presses
