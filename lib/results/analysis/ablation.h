#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "results/analysis/dimensions.h"

// Makes parameters of the presses into dimensions, which users name as param:NAME.
namespace kvbench::results {

inline constexpr std::string_view kParamPrefix = "param:";

// Presses that differ only in the named parameters become one press, and the parameters' values
// become their coordinates, such as "window_size=8". A press without a parameter has none there.
class Ablation {
 public:
  // Throws InputError if there are too many names, if no press has one of them, or if one fits
  // several parameters of a press.
  Ablation(const Study& study, const std::vector<std::string>& names);

  // Rewrites the coordinates of a cell, or of an aggregate of it.
  [[nodiscard]] Coords apply(Coords coords, const CellInfo& cell) const;
  // Adds the new names of the presses, and the values with numbers in rising order.
  void extend(CoordOrder& order) const;

  static Dimension dimension(size_t index) { return static_cast<Dimension>(kFirstParam + index); }
  // Turns the coordinate "window_size=8" into "8".
  static std::string value_in(const std::string& coord) {
    return coord.substr(coord.find('=') + 1);
  }

 private:
  struct Member {
    std::string press;                // its name without the parameters
    std::vector<std::string> values;  // a coordinate for each name
  };

  std::map<std::pair<std::string, std::string>, Member> members_;  // by label and call
  std::vector<std::pair<Dimension, std::string>> order_;
};

}  // namespace kvbench::results
