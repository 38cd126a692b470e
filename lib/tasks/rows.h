#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/table/row.h"
#include "tasks/sample.h"

// Samples as rows of a table, in kvpress's columns and a few of ours.
namespace kvbench::tasks {

// A file's own names for some of the columns.
using ColumnMap = std::map<std::string, std::string>;

std::vector<std::string> column_names();

// Other columns are ignored. The id and the subtask stay empty if the row has none, and so does
// the context_id. Throws InputError, with a cause but no place.
Sample row_to_sample(const Row& row, const ColumnMap& renamed = {}, bool trims_answers = true);

// Reads only the prompt and max_new_tokens, from a row of one of kvpress's prepared data sets.
Sample prepared_prompt(const Row& row);

// The inverse of row_to_sample. The context_id is not stored, since it follows from the text.
// A sample with a continuation has no such row, and is an InputError.
Json sample_to_row(const Sample& sample);

}  // namespace kvbench::tasks
