#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "results/analysis/leaderboard.h"

namespace kvbench::results {

// Puts the names that all aggregates share into the figure's title, and the rest into the panels'.
class Titles {
 public:
  explicit Titles(const std::vector<Aggregate>& aggregates) {
    if (!aggregates.empty()) shared_ = aggregates.front().panel();
    for (const Aggregate& aggregate : aggregates) {
      for (size_t at = 0; at < kDimensions; ++at) {
        if (shared_[at] != aggregate.coords[at]) shared_[at].clear();
      }
    }
  }

  [[nodiscard]] std::string of_figure(size_t shown, size_t all) const {
    return coords_name(shared_) + (shown < all ? fmt::format(" ({} of {} cells)", shown, all) : "");
  }

  [[nodiscard]] std::string of_panel(Coords coords) const {
    for (size_t at = 0; at < kDimensions; ++at) {
      if (!shared_[at].empty()) coords[at].clear();
    }
    return coords_name(coords);
  }

 private:
  Coords shared_;
};

}  // namespace kvbench::results
