#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/params.h"
#include "engine/engine.h"
#include "model/load.h"
#include "model/source.h"
#include "run/config/cells.h"
#include "tasks/task.h"

namespace kvbench::run {

// A study, as docs/config.md describes it.
struct Config {
  std::string file;  // for messages
  model::ModelSource model;
  std::vector<tasks::ConfiguredTask> tasks;
  std::vector<PressChoice> presses;
  Budgets budgets;
  std::vector<StudyCell> cells;  // the presses crossed with their budgets
  std::vector<std::string> protocols{"question_hidden"};
  std::string output;
  int64_t seed = 42;
  model::ModelOptions machine;
  std::optional<int64_t> max_context_length;
  std::optional<std::string> truncation;
  std::optional<bool> chat_template;
  bool is_raw = false;  // chat_template is "raw", and the field above is then false
  std::optional<std::string> system;
  std::string history = "gold";
  bool recompress = false;
  bool thinking = false;
  engine::Sampling sampling;
  int64_t repeats = 1;
  std::optional<double> precision;  // in points
  std::vector<std::string> diagnostics;
  bool share = true;
  int64_t prefill_chunk = engine::EngineOptions{}.prefill_chunk;
  int64_t memory_limit = engine::EngineOptions{}.memory_limit;

  [[nodiscard]] engine::EngineOptions engine_options() const;
};

// Checks everything that can be checked without the model. Relative paths start at the folder of
// `file`, and every InputError starts with its name.
Config parse_config(const Json& written, const std::filesystem::path& file);

// Replaces the machine's "auto" and 0 by what will be used. Throws InputError, naming the file.
void resolve_machine(Config& config);

// Gives every key with its value. The result is a valid config in any folder.
Json resolved_config(Config config);

Json config_schema();

// What a config and the command line accept for the machine.
Choices dtype_names();
Choices gpu_kernel_names();
constexpr Range kThreadRange = between(0, 1024);

}  // namespace kvbench::run
