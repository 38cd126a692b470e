#pragma once

#include <string_view>

#include "tasks/scoring/metrics.h"

namespace kvbench::tasks {

// InfiniteBench loosened its scorer for three subtasks after the paper, and kvpress has that one.
enum class InfiniteBenchRules : bool { kPaper, kCurrent };

// The subtask is one of the twelve. The labels of a choice are its letter, or its text and its
// letter.
double infinitebench_score(std::string_view subtask, InfiniteBenchRules rules,
                           std::string_view prediction, Answers labels);

}  // namespace kvbench::tasks
