#pragma once

#include <cstdint>
#include <string_view>

// Runs of code points that two texts have in common, as Python's difflib finds them.
namespace kvbench::tasks {

int64_t longest_common_run(std::string_view one, std::string_view other);

// The ratio of fuzzywuzzy 0.18 without python-Levenshtein: a whole percentage. It is not symmetric.
double fuzzy_ratio(std::string_view prediction, std::string_view reference);
// Its ratio with python-Levenshtein, which counts the longest common subsequence instead.
double levenshtein_ratio(std::string_view prediction, std::string_view reference);

}  // namespace kvbench::tasks
