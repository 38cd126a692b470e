#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "base/utf8.h"

// Sizes as users write them, such as "8GiB" or "512 MB".
namespace kvbench {

struct SizeUnit {
  std::string_view name;
  int64_t bytes;
};
inline constexpr std::array<SizeUnit, 9> kSizeUnits{{{"TiB", int64_t{1} << 40U},
                                                     {"GiB", int64_t{1} << 30U},
                                                     {"MiB", int64_t{1} << 20U},
                                                     {"KiB", int64_t{1} << 10U},
                                                     {"B", 1},
                                                     {"TB", 1'000'000'000'000},
                                                     {"GB", 1'000'000'000},
                                                     {"MB", 1'000'000},
                                                     {"kB", 1'000}}};

// Gives nothing unless the text is a number and a unit, which come to at least one byte.
inline std::optional<int64_t> parse_size(const std::string& text) {
  char* rest = nullptr;
  const double count = std::strtod(text.c_str(), &rest);
  const std::string name = to_lower(trim(rest));
  for (const SizeUnit& unit : kSizeUnits) {
    const double bytes = count * static_cast<double>(unit.bytes);
    if (name == to_lower(unit.name) && bytes >= 1 && bytes < 0x1p53) {
      return static_cast<int64_t>(bytes);
    }
  }
  return std::nullopt;
}

// Uses the largest binary unit that divides the size.
inline std::string size_text(int64_t bytes) {
  const SizeUnit unit =
      *std::ranges::find_if(kSizeUnits, [&](SizeUnit one) { return bytes % one.bytes == 0; });
  return std::to_string(bytes / unit.bytes).append(unit.name);
}

}  // namespace kvbench
