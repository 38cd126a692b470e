#include "presses/stream.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"

namespace kvbench::presses {
namespace {

constexpr int kWidth = 16;

// Each head has a mean of its own, and each token a length of its own.
std::vector<Matrix> random_heads(Random& random, int heads, int length, double spread) {
  const auto draw = [&] { return 2 * random.uniform() - 1; };
  std::vector<Matrix> vectors(heads, Matrix(length, Vector(kWidth)));
  for (Matrix& head : vectors) {
    Vector mean(kWidth);
    std::ranges::generate(mean, draw);
    for (Vector& vector : head) {
      const double size = spread * (1 + draw() / 2);
      for (int c = 0; c < kWidth; ++c)
        vector[c] = static_cast<float>(size * (draw() + mean[c] / 2));
    }
  }
  return vectors;
}

}  // namespace

Stream random_stream(uint64_t seed, int length, double sharpness) {
  Random random(seed);
  Stream stream{.queries = random_heads(random, 6, length, sharpness),
                .keys = random_heads(random, 2, length, 1.5),
                .values = random_heads(random, 2, length, 1),
                .tokens = Tokens(length, kWord),
                .spec = {.attention_scale = 0.25}};
  for (int pair = 0; pair < kWidth / 2; ++pair) {
    stream.spec.rope.frequencies.push_back(std::pow(0.3F, static_cast<float>(pair)));
  }
  for (Token& token : stream.tokens) {
    if (const int64_t draw = random.below(14); draw <= kBlank) token = static_cast<Token>(draw);
  }
  stream.output_projection = random_heads(random, 6, 5, 1);
  return stream;
}

Stream weighted_stream(const Matrix& weights) {
  const size_t length = weights[0].size();
  const Matrix zeros(length, Vector(4));
  Stream stream{.queries = std::vector(weights.size(), zeros),
                .keys = {zeros},
                .values = {zeros},
                .tokens = Tokens(length, kWord),
                .spec = {.attention_scale = 0.5}};
  for (size_t head = 0; head < weights.size(); ++head) {
    for (size_t token = 0; token < length; ++token) {
      stream.queries[head][token][head] = 2;
      stream.keys[0][token][head] = std::log(weights[head][token]);
    }
  }
  return stream;
}

Stream stream_of(const Matrix& keys, const Matrix& values) {
  return {{keys}, {keys}, {values}, Tokens(keys.size(), kWord), {}};
}

Positions range(int first, int end) {
  Positions positions(std::max(0, end - first));
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

Positions joined(Positions left, const Positions& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

bool is_near(const Vector& actual, const Vector& expected) {
  return std::ranges::equal(
      actual, expected, [](double left, double right) { return std::abs(left - right) <= 1e-4; });
}

}  // namespace kvbench::presses
