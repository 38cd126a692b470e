#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Predictions that score nothing because they hold no answer at all.
namespace kvbench::results {

// Adds a warning if the prediction is blank or ends inside a thinking trace, unless it is there.
void note_missing_answer(std::string_view prediction, std::vector<std::string>& warnings);

// Whether to tell the user of a warning that `count` of `all` answers have. A few empty answers
// are ordinary.
bool is_worth_reporting(std::string_view warning, int64_t count, int64_t all);

}  // namespace kvbench::results
