#pragma once

#include <string>
#include <vector>

#include "results/record/study.h"

namespace kvbench::run {

// Translates any spelling of a press that a config accepts, or the label of a sweep, into the calls
// and labels of the study's cells, for `select`. A text that fits no cell stays as it is.
std::vector<std::string> spelled_as_in(const results::Study& study,
                                       const std::vector<std::string>& presses);

// The same for an option that takes one press. Throws InputError if the text fits several.
std::string one_spelled_as_in(const results::Study& study, const std::string& press);

}  // namespace kvbench::run
