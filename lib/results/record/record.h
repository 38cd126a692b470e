#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

// One line of predictions.jsonl. docs/results.md describes every field.
namespace kvbench::results {

inline constexpr int64_t kResultsFormat = 1;
inline constexpr std::string_view kPredictionsFile = "predictions.jsonl";
inline constexpr std::string_view kResultsFile = "results.json";

inline constexpr std::string_view kBaselinePress = "none";
inline constexpr std::string_view kNoContextPress = "no_context";
inline constexpr std::string_view kUserDataTask = "jsonl";
inline constexpr std::string_view kPerplexityMetric = "perplexity";

// Throws InputError unless this release can read results of that format.
void check_format_version(int64_t version);

// A JSON value that is kept as its text, which is quick to read, copy and compare.
struct JsonText {
  std::string text;  // empty for null

  bool operator==(const JsonText&) const = default;
};

// A press and its budget on one set of samples: what an element of `cells` is about.
struct CellInfo {
  std::string model;
  std::string task;
  std::string subtask;
  std::string variant;
  std::optional<int64_t> context_length;  // as asked
  std::string protocol;
  std::string cell_id;
  std::string press;
  std::string label;                        // for tables; the press if empty
  std::optional<double> compression_ratio;  // as asked: 0 for none
  std::optional<int64_t> token_budget;      // neither is set if the press sets its own ratio
  std::string metric;                       // scores are percent, except for kPerplexityMetric
  bool higher_is_better = true;
  JsonText params{};       // as in presses::ConfiguredPress; kvbench 0.1 wrote none
  JsonText byte_budget{};  // as asked: a share of the full cache such as 0.25, or "64MiB"

  // Whether this is none or no_context, which give context to the presses but do not compete.
  [[nodiscard]] bool is_reference() const {
    return press == kBaselinePress || press == kNoContextPress;
  }
  [[nodiscard]] bool has_byte_budget() const { return !byte_budget.text.empty(); }
  [[nodiscard]] const std::string& shown_label() const { return label.empty() ? press : label; }
  bool operator==(const CellInfo&) const = default;
};

struct Record {
  CellInfo cell;
  std::string fingerprint;
  std::string description;  // a JSON object (see description.h); kvbench 0.1 wrote none
  std::string build;
  std::string context_id;  // samples of a task that share a context share it, and no others
  std::string sample_id;   // the same in every cell and protocol
  int64_t repeat = 0;
  int64_t turn = 0;         // of a dialogue, whose turns share one sample_id
  std::string prompt_hash;  // of the prompt's tokens; the same in every cell of a protocol

  std::string error;  // if there is one, the status is "error" and nothing below is kept

  std::string prediction;
  std::vector<std::string> answers;
  std::vector<std::string> classes;  // of a classification
  double score = 0;                  // percent, or the sample's own perplexity
  int64_t scored_tokens = 0;         // the weight of a perplexity
  // Both are written into `metrics`. `depth` is a percentage of the context, and `cache_heads`
  // the number of heads a layer has in `kept_share`.
  std::map<std::string, double> metrics;
  std::map<std::string, std::vector<double>> layer_metrics;
  std::vector<std::string> warnings;  // without numbers, so that equal ones can be counted
  int64_t context_tokens = 0;
  int64_t truncated_tokens = 0;  // cut from the context
  int64_t new_tokens = 0;
  std::string finish_reason;
  std::optional<double> measured_ratio;
  std::string kept_hash;
  int64_t cache_bytes = 0;
  int64_t peak_cache_bytes = 0;
  int64_t final_cache_bytes = 0;
  int64_t full_cache_bytes = 0;
  // See engine::CacheBytes for these three. kvbench 0.1 wrote none of them.
  std::optional<int64_t> read_bytes{};
  std::optional<int64_t> summed_cache_bytes{};
  std::optional<int64_t> state_bytes{};

  [[nodiscard]] bool ok() const { return error.empty(); }
  bool operator==(const Record&) const = default;
};

// Names a cell's prompts within a folder: task, subtask, context length and protocol. The model
// and the variant are left to the fingerprint, so that changing them is noticed.
std::string sample_set_key(const CellInfo& cell);
// The same, and the cell's id.
std::string cell_key(const CellInfo& cell);

// A press's call holds a hash of each file that it names, as in script(path=mine.py#1a2b3c4d).
std::string without_file_hashes(std::string call);

// Adds the fields that identify the cell to an object.
void add_cell_fields(const CellInfo& cell, Json& object);

// The line has no final newline. An impossible score is written as an error.
std::string to_json_line(const Record& record);

}  // namespace kvbench::results
