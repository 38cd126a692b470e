#pragma once

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>
#include <vector>

#include "base/tokens.h"
#include "model/manifest.h"

// What one layer is given, as plain numbers that the presses and their references both read.
namespace kvbench::presses {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;
using Positions = std::vector<int>;
using Kept = std::vector<Positions>;  // by head

// The tests' vocabulary. Any other id is a word.
constexpr Token kSpecial = 0;
constexpr Token kComma = 1;
constexpr Token kBlank = 2;
constexpr Token kOpenBracket = 3;
constexpr Token kCloseBracket = 4;
constexpr Token kInst = 5;
constexpr Token kWord = 9;

// A context and the tokens that follow it. Vectors are [head][token][channel], before RoPE.
struct Stream {
  std::vector<Matrix> queries;
  std::vector<Matrix> keys;
  std::vector<Matrix> values;
  Tokens tokens;
  model::LayerSpec spec;
  std::vector<Matrix> output_projection{};  // [query head][output channel][channel]

  [[nodiscard]] int length() const { return static_cast<int>(tokens.size()); }
  [[nodiscard]] int heads() const { return static_cast<int>(keys.size()); }
  [[nodiscard]] int query_heads() const { return static_cast<int>(queries.size()); }
  [[nodiscard]] int width() const { return static_cast<int>(keys[0][0].size()); }
};

// Two KV heads of three query heads each, wide enough for the tuned kernels, with RoPE.
// The larger `sharpness`, the more peaked the attention.
Stream random_stream(uint64_t seed, int length, double sharpness = 2);
// One KV head without RoPE. Every query of head g has the logit ln(weights[g][j]) on key j.
Stream weighted_stream(const Matrix& weights);
// One head without RoPE, whose queries are its keys.
Stream stream_of(const Matrix& keys, const Matrix& values);

// first, first + 1, ... end - 1
Positions range(int first, int end);
Positions joined(Positions left, const Positions& right);

// Within 1e-4, in the same shape.
bool is_near(const Vector& actual, const Vector& expected);

#define CHECK_NEAR(actual, ...) \
  CHECK_MESSAGE(is_near(actual, Vector{__VA_ARGS__}), fmt::format("got {}", actual))

}  // namespace kvbench::presses

template <typename T>
struct doctest::StringMaker<std::vector<T>> {
  static String convert(const std::vector<T>& items) { return fmt::format("{}", items).c_str(); }
};
