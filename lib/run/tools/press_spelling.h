#pragma once

#include <string>
#include <vector>

#include "results/record/study.h"

namespace kvbench::run {

// Turns whatever a config accepts for a press, and the label of a sweep, into the calls and labels
// that the study's cells have, as `select` takes them. A text that fits no cell stays as it is.
std::vector<std::string> spelled_as_in(const results::Study& study,
                                       const std::vector<std::string>& presses);

// The same for an option that takes one press. Throws InputError if the text fits several.
std::string one_spelled_as_in(const results::Study& study, const std::string& press);

}  // namespace kvbench::run
