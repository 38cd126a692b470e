#pragma once

#include <string_view>

#include "tasks/scoring/metrics.h"

namespace kvbench::tasks {

// After the paper, InfiniteBench loosened its scorer for three subtasks. kvpress uses the new one.
enum class InfiniteBenchRules : bool { kPaper, kCurrent };

// For a multiple-choice subtask, `labels` holds the right letter, or the option's text and then its
// letter.
double infinitebench_score(std::string_view subtask, InfiniteBenchRules rules,
                           std::string_view prediction, Answers labels);

}  // namespace kvbench::tasks
