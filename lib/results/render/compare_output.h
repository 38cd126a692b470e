#pragma once

#include <string>

#include "results/analysis/compare.h"

namespace kvbench::results {

std::string comparison_text(const Comparison& comparison);
std::string comparison_markdown(const Comparison& comparison);
std::string comparison_junit(const Comparison& comparison);

}  // namespace kvbench::results
