#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/table/row.h"

namespace kvbench {

// Gathers the columns that rows have and nothing reads, so that they are named once.
class UnusedColumns {
 public:
  // Call it once the row has been read. `spared` lists, between blanks, the columns that a
  // published format has only for its own bookkeeping.
  void add(const Row& row, std::string_view spared = "");

  // One sentence that starts with the subject, or none.
  [[nodiscard]] std::vector<std::string> warnings(std::string_view subject) const;

 private:
  std::set<std::string> names_;
};

}  // namespace kvbench
