#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/params.h"
#include "engine/job.h"

// Turns a config's list of presses into the cells of its study.
namespace kvbench::run {

constexpr size_t kMostCells = 4096;

// A share of the full cache, such as 0.25, or a size, such as "64MiB". Throws InputError.
presses::Budget read_byte_budget(const Json& value);

struct Budgets {
  std::vector<double> ratios;
  std::vector<int64_t> tokens;
  std::vector<std::string> bytes;  // each as the text of its JSON value

  [[nodiscard]] bool empty() const { return ratios.empty() && tokens.empty() && bytes.empty(); }
};

// An element of `presses`, with one value for each of its sweeps.
struct PressChoice {
  std::string place;  // in the config: "presses[2]"
  std::string spec;   // the canonical call, or no_context
  presses::ConfiguredPress press;
  std::string label;
  Budgets budgets;  // its own, if any
};

struct StudyCell {
  std::string
      id;  // "knorm@0.5", "h2o@64tokens", "tova@0.25bytes", "tova@64MiB", or the press alone
  std::string place;
  std::string spec;
  std::string label;
  engine::Cell cell;
  std::string byte_budget{};  // see Budgets::bytes

  [[nodiscard]] bool is_baseline() const;
  [[nodiscard]] bool is_no_context() const;
  [[nodiscard]] bool is_pressed() const { return !is_baseline() && !is_no_context(); }
};

// These throw InputErrors that start with the place.
std::vector<PressChoice> read_presses(const Json& presses, const std::filesystem::path& folder);
// The uncompressed cell comes first. A cell that is asked for twice is there once.
std::vector<StudyCell> plan_cells(const std::vector<PressChoice>& presses, const Budgets& budgets);

// Writes a list from which read_presses gives the same choices.
Json write_presses(const std::vector<PressChoice>& presses);
Json press_schema();

void declare_budgets(Params& params, Budgets& budgets);

}  // namespace kvbench::run
