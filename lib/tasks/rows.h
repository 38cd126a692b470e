#pragma once

#include "base/json_fwd.h"
#include "base/table/row.h"
#include "base/table/unused_columns.h"
#include "tasks/columns.h"
#include "tasks/sample.h"

// Samples as rows of a table. A row holds one question or a dialogue.
namespace kvbench::tasks {

struct RowOptions {
  ColumnMap renamed{};
  bool trims_answers = true;
  UnusedColumns* unused = nullptr;  // gathers the keys of a dialogue's turns that nothing reads
};

// Other columns are ignored. The id and the subtask stay empty if the row has none, and so does
// the context_id. Throws InputError, with a cause but no place.
Sample row_to_sample(const Row& row, const RowOptions& options = {});

// The inverse of row_to_sample. The context_id is not stored, since it follows from the text.
// A sample with a continuation has no such row, and is an InputError.
Json sample_to_row(const Sample& sample);

}  // namespace kvbench::tasks
