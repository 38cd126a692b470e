#include "results/analysis/display.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace kvbench::results {
namespace {

int64_t digits_of(const NumberStyle& style, double value) {
  if (style.digits) return *style.digits;
  if (style.scale == Scale::kPercent) return 1;
  if (std::abs(value) >= 1000) return 0;
  return style.scale == Scale::kLogarithmic || std::abs(value) >= 10 ? 2 : 4;
}

// Rounds first, so that nothing is written as -0.
double rounded(double value, int64_t digits, double (*round)(double)) {
  const double unit = std::pow(10, digits);
  return (round(value * unit) / unit) + 0.0;
}

struct ByteUnit {
  const char* name;
  double bytes;
  int64_t digits;  // that suit the size
};

ByteUnit unit_for(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  double size = std::abs(bytes);
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return {kUnits.at(unit), std::pow(1024, unit), unit == 0 || size >= 100 ? 0 : 1};
}

}  // namespace

std::string budget_name(const CellInfo& cell) {
  if (cell.is_reference()) return "";
  if (const std::string& asked = cell.byte_budget.text; !asked.empty()) {
    return asked.starts_with('"') ? asked.substr(1, asked.size() - 2) : asked + " of bytes";
  }
  if (cell.token_budget) return counted(*cell.token_budget, "token");
  if (cell.compression_ratio) return fmt::format("{}", *cell.compression_ratio);
  return std::string(kOwnRatio);
}

std::string cell_name(const CellInfo& cell) {
  const std::string budget = budget_name(cell);
  return budget.empty() || budget == kOwnRatio ? cell.label : cell.label + " at " + budget;
}

std::string sample_set_name(const CellInfo& cell) {
  std::string name = cell.subtask.empty() ? cell.task : cell.subtask;
  if (cell.context_length.value_or(0) > 0) {
    name += " at " + counted(cell.context_length.value_or(0), "token");
  }
  return cell.protocol.empty() ? name : name + ", " + cell.protocol;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string listed(const std::vector<std::string>& names, size_t most) {
  const std::span shown = std::span(names).first(std::min(most, names.size()));
  const std::string text = fmt::format("{}", fmt::join(shown, ", "));
  return names.size() <= most ? text : fmt::format("{} and {} more", text, names.size() - most);
}

std::string bytes_text(double bytes) { return NumberStyle{.is_in_bytes = true}.number(bytes); }

std::string share_text(double share) {
  return fmt::format("{:.{}f}%", 100 * share, share < 0.0995 ? 1 : 0);
}

std::string seconds_text(double seconds) {
  constexpr double kMinute = 60;
  constexpr double kHour = 60 * kMinute;
  if (seconds >= 2 * kHour) return fmt::format("{:.1f} h", seconds / kHour);
  if (seconds >= 5 * kMinute) return fmt::format("{:.0f} min", seconds / kMinute);
  const double count = seconds < 1 ? seconds * 1000 : seconds;
  const int places = (count < 10 ? 1 : 0) + (count < 100 ? 1 : 0);
  return fmt::format("{:.{}f} {}", count, places, seconds < 1 ? "ms" : "s");
}

std::string p_value_text(double p_value) {
  return p_value < 0.001 ? "<0.001" : fmt::format("{:.3f}", p_value);
}

std::string NumberStyle::number(double value) const {
  if (is_in_bytes) {
    const ByteUnit unit = unit_for(value);
    return fmt::format("{:.{}f} {}", value / unit.bytes, digits.value_or(unit.digits), unit.name);
  }
  return fmt::format("{:.{}f}", value, digits_of(*this, value));
}

std::string NumberStyle::difference(double value) const {
  if (is_in_bytes) return (value > 0 ? "+" : "") + number(value);
  const int64_t places = digits_of(*this, value);
  if (rounded(value, places, std::round) == 0) return fmt::format("{:.{}f}", 0.0, places);
  return fmt::format("{:+.{}f}", value, places);
}

std::string NumberStyle::interval(const std::optional<Interval>& bounds) const {
  if (!bounds) return "";
  // Percentages are rarely known to a tenth, and tables are narrow.
  const bool coarse = scale == Scale::kPercent && !digits;
  int64_t places = coarse ? 0 : digits_of(*this, bounds->high);
  auto [low, high] = *bounds;
  std::string suffix;
  if (is_in_bytes) {
    const ByteUnit unit = unit_for(std::max(-low, high));
    low /= unit.bytes;
    high /= unit.bytes;
    places = digits.value_or(unit.digits);
    suffix = fmt::format(" {}", unit.name);
  }
  constexpr double kSlack = 1e-9;
  return fmt::format("[{:.{}f}, {:.{}f}]{}", rounded(low + kSlack, places, std::floor), places,
                     rounded(high - kSlack, places, std::ceil), places, suffix);
}

}  // namespace kvbench::results
