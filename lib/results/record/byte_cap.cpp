#include "results/record/byte_cap.h"

#include <cstdlib>

#include "base/errors.h"
#include "base/sizes.h"

namespace kvbench::results {

std::string ByteCap::text() const {
  return bytes > 0 ? size_text(bytes) : fmt::format("{}", share);
}

ByteCap parse_byte_cap(const std::string& text) {
  if (const std::optional<int64_t> bytes = parse_size(text)) return {.bytes = *bytes};
  char* rest = nullptr;
  const double number = std::strtod(text.c_str(), &rest);
  const bool is_percent = trim(rest) == "%";
  const double share = is_percent ? number / 100 : number;
  if ((is_percent || trim(rest).empty()) && share > 0 && share <= 1) return {.share = share};
  throw InputError(
      R"(must be a share above 0 and up to 1, such as 0.25, or a size with its unit, such as 64MiB; got "{}")",
      text);
}

std::optional<ByteCap> byte_cap_of(const CellInfo& cell) {
  const std::string& asked = cell.byte_budget.text;
  if (asked.empty()) return std::nullopt;
  if (!asked.starts_with('"')) return ByteCap{.share = std::strtod(asked.c_str(), nullptr)};
  return parse_byte_cap(asked.substr(1, asked.size() - 2));
}

}  // namespace kvbench::results
