#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/draw.h"
#include "kernels/probes.h"

namespace kvbench::kernels {

// Draws a token by sorting the vocabulary, as release 0.1.0 did.
inline int64_t draw_by_sorting(const Tensor& logits, const Draw& draw) {
  const auto [sorted, ids] = logits[draw.row].sort(/*stable=*/true, 0, /*descending=*/true);
  const Tensor shifted = sorted.slice(0, 0, draw.top_k).to(at::kDouble).sub(sorted[0]);
  const std::vector<double> reached =
      to_vector<double>(shifted.div(draw.temperature).softmax(0).cumsum(0));
  const auto last = std::lower_bound(reached.begin(), reached.end() - 1, draw.top_p);
  const auto drawn = std::upper_bound(reached.begin(), last, draw.uniform * *last);
  return ids[drawn - reached.begin()].item<int64_t>();
}

struct DrawCases {
  Tensor logits;
  std::vector<Draw> draws;
  std::vector<int64_t> tokens;
};

// Rows that are flat, peaked, full of ties, partly barred or not finite, under all kinds of
// setting.
inline DrawCases draw_cases(int64_t vocabulary, int64_t count) {
  Random random(vocabulary);
  const auto row = [&](double spread) { return random_tensor(random, {vocabulary}, spread); };
  const auto spoiled = [&](double value, double share) {
    return row(3).masked_fill(row(1).abs().lt(share), value);
  };
  // Rounding also gives zeros of both signs, which tie.
  DrawCases cases{
      at::stack({row(0.01), row(3), row(200), row(8).to(at::kBFloat16).to(at::kFloat),
                 row(2).round(), row(0.4).round(), row(1).sub(1e4), spoiled(-kInfinity, 0.9),
                 spoiled(-kInfinity, 2), spoiled(kInfinity, 0.1), spoiled(std::nan(""), 0.1)}),
      {},
      {}};
  for (int64_t i = 0; i < count; ++i) {
    const auto any = [&](std::initializer_list<double> values) {
      return values.begin()[random.below(std::ssize(values))];
    };
    const auto top_k = static_cast<int64_t>(any({1, 2, 7, 50, 901, 1e9, 1e9, 1e9}));
    // With ties, a round top_p can equal a running sum, and then only rounding decides.
    cases.draws.push_back({i % cases.logits.size(0), any({1e-300, 0.05, 0.6, 1, 1, 30}),
                           std::min(top_k, vocabulary), any({0, 0.3001234, 0.9501234, 1}),
                           i % 50 == 0 ? 0 : random.uniform()});
    cases.tokens.push_back(draw_by_sorting(cases.logits, cases.draws.back()));
  }
  return cases;
}

}  // namespace kvbench::kernels
