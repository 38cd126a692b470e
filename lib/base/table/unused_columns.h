#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/table/row.h"

namespace kvbench {

// Gathers the columns that rows have and nothing reads, so that one warning names them all.
class UnusedColumns {
 public:
  // Call this after the row has been read. `ignored` lists, separated by spaces, the columns that
  // deserve no warning because a published format has them only for its own bookkeeping.
  void add(const Row& row, std::string_view ignored = "");

  // Returns one warning that starts with the subject, or none if all columns were read.
  [[nodiscard]] std::vector<std::string> warnings(std::string_view subject) const;

 private:
  std::set<std::string> names_;
};

}  // namespace kvbench
