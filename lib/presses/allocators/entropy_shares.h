#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace kvbench::presses {

// How many of its `tokens` entries each layer keeps, with a mean of `count`. Layers with flatter
// attention keep more. `strength` is the largest deviation, as a share of the distance from `count`
// to 0 or to `tokens`, whichever is less.
inline std::vector<int64_t> share_by_flatness(const std::vector<double>& flatness, int64_t count,
                                              int64_t tokens, double strength) {
  const double mean =
      std::accumulate(flatness.begin(), flatness.end(), 0.0) / static_cast<double>(flatness.size());
  // A floor on the spread stops noise between similar layers from being magnified.
  double spread = 0.05;
  for (const double value : flatness) spread = std::max(spread, std::abs(value - mean));
  const double reach = std::floor(strength * static_cast<double>(std::min(count, tokens - count)));

  std::vector<int64_t> counts;
  std::vector<double> remainders;
  int64_t spare = count * std::ssize(flatness);
  for (const double value : flatness) {
    const double exact = static_cast<double>(count) + reach * (value - mean) / spread;
    counts.push_back(static_cast<int64_t>(exact + 1e-9));
    remainders.push_back(exact - static_cast<double>(counts.back()));
    spare -= counts.back();
  }
  for (; spare > 0; --spare) {
    const auto largest = std::ranges::max_element(remainders);
    ++counts[largest - remainders.begin()];
    *largest = -1;
  }
  return counts;
}

}  // namespace kvbench::presses
