#include "base/table/unused_columns.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"
#include "base/utf8.h"

namespace kvbench {

void UnusedColumns::add(const Row& row, std::string_view ignored) {
  constexpr size_t kMostNamed = 30;
  const std::vector<std::string_view> ignored_names = split_words(ignored);
  for (const std::string& name : row.unread()) {
    // A data frame writes its index into a column without a name.
    if (name.empty() || std::ranges::count(ignored_names, name) > 0) continue;
    if (names_.size() < kMostNamed) names_.insert(excerpt(name));
  }
}

std::vector<std::string> UnusedColumns::warnings(std::string_view subject) const {
  if (names_.empty()) return {};
  return {fmt::format("{}: nothing reads the column{} {}", subject, names_.size() > 1 ? "s" : "",
                      fmt::join(names_, ", "))};
}

}  // namespace kvbench
