#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/table/row.h"
#include "tasks/sample.h"

// The fields of a sample as columns of a table: kvpress's, and a few of ours. Faults are
// InputErrors with a cause but no place.
namespace kvbench::tasks {

// A file's own names for some of the columns.
using ColumnMap = std::map<std::string, std::string>;

std::vector<std::string> column_names();

// Whether the column of this name is read as another. If question is mapped to the column task,
// that column is not also read as task.
bool is_taken(const ColumnMap& renamed, const std::string& name);

// Sets the fields whose columns are `wanted`, which gets our names for them.
void read_columns(const Row& row, const ColumnMap& renamed, Sample& sample,
                  const std::function<bool(std::string_view)>& wanted);

// Returns a cell's gold answers as a list.
Json answers_in(const Row& row, const std::string& column, std::string_view context);

// Reads only the prompt and max_new_tokens, from a row of one of kvpress's prepared data sets.
Sample prepared_prompt(const Row& row);

// An object with every field that has a column.
Json cells_of(Sample sample);

}  // namespace kvbench::tasks
