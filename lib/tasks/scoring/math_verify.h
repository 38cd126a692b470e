#pragma once

#include <string_view>

#include "tasks/scoring/metrics.h"

namespace kvbench::tasks {

// Throws RunError unless kvbench's Python has the pinned version of math-verify.
void require_math_verify();

// Whether math-verify finds the prediction's final answer equal to any of the answers.
double math_verify(std::string_view prediction, Answers answers);

}  // namespace kvbench::tasks
