#pragma once

#include <optional>
#include <string_view>

#include "tasks/scoring/metrics.h"

// SCBench's scores, in percent. A rule is named after a subtask that is not mixed, or is passkey.
namespace kvbench::tasks {

// `functions` matters only to repoqa. It holds all that are asked for in the same repository.
double scbench_score(std::string_view rule, std::string_view prediction, Answers answers,
                     Answers functions);

// The score that was meant, for the two rules whose official code is faulty.
std::optional<double> scbench_intended_score(std::string_view rule, std::string_view prediction,
                                             Answers answers);

// How like an answer the prediction's first block of code is.
double function_similarity(std::string_view prediction, Answers answers);

}  // namespace kvbench::tasks
