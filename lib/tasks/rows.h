#pragma once

#include <string_view>

#include "base/json_fwd.h"
#include "tasks/sample.h"

// Samples as rows of a table, in kvpress's columns and a few of ours.
namespace kvbench {

// Columns match in any case, null counts as absent, and other columns are ignored. The id and the
// subtask stay empty if the row has none. Messages start with `place`.
Sample row_to_sample(const Json& row, std::string_view place);

// The row that gives the same sample again, but for its context_id, which follows from the text.
// A sample with a continuation has no such row, and is an InputError.
Json sample_to_row(const Sample& sample);

}  // namespace kvbench
