#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "results/record/record.h"

namespace kvbench::results {

// A limit on the cache, which is either a share of the full cache or a size.
struct ByteCap {
  double share = 0;
  int64_t bytes = 0;

  [[nodiscard]] double bytes_of(double full_cache_bytes) const {
    return bytes > 0 ? static_cast<double>(bytes) : share * full_cache_bytes;
  }
  // "0.25" or "64MiB", however it was spelled.
  [[nodiscard]] std::string text() const;
  bool operator==(const ByteCap&) const = default;
};

// Reads "0.25", "25%" or "64MiB". Throws InputError for any other text.
ByteCap parse_byte_cap(const std::string& text);

// Gives nothing if the cell has no byte budget.
std::optional<ByteCap> byte_cap_of(const CellInfo& cell);

}  // namespace kvbench::results
