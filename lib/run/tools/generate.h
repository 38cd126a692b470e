#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "engine/job.h"
#include "model/load.h"
#include "model/source.h"
#include "tasks/sample.h"
#include "text/chat.h"

namespace kvbench::run {

// One question, answered by one cell alone on a compacted cache.
struct GenerateOptions {
  model::ModelSource model;
  model::ModelOptions machine;
  tasks::Sample sample;
  engine::Cell cell;
  text::Protocol protocol = text::Protocol::kQuestionHidden;
  bool chat_template = true;
  bool is_raw = false;  // nothing is added to the text
  int64_t seed = 42;
};

struct Generation {
  text::Prompt prompt;
  engine::Outcome outcome;  // with its details, and every warning
  std::string text;
};

// Throws InputError unless the budget suits the press.
engine::Cell make_cell(std::string_view press, const presses::Budget& budget);

// Throws InputError before weights are loaded if it can, and RunError if the cell fails.
Generation generate(const GenerateOptions& options);

Json to_json(const Generation& generation);

}  // namespace kvbench::run
