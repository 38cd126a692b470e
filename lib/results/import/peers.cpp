#include "results/import/peers.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <map>
#include <type_traits>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/io/files.h"
#include "base/scan.h"
#include "base/table/table_file.h"
#include "results/analysis/display.h"
#include "results/analysis/warnings.h"
#include "results/import/peer_files.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigFile = "config.yaml";

// These presets of kvpress's evaluation are our press of the same name, with its defaults.
constexpr std::array<std::string_view, 9> kPlainPresets{
    "random", "knorm",     "keydiff", "streaming_llm",     "snapkv",
    "tova",   "pyramidkv", "lagkv",   "observed_attention"};

// kvpress's name of each data set that we score, and our task.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kTasks{{
    {"ruler", "ruler"},
    {"longbench", "longbench"},
    {"longbench-e", "longbench_e"},
    {"longbench-v2", "longbench_v2"},
    {"infinitebench", "infinitebench"},
    {"loogle", "loogle"},
    {"math500", "math500"},
    {"aime25", "aime25"},
    {"needle_in_haystack", "needle"},
}};

template <typename T>
std::optional<T> setting(const YAML::Node& config, const char* key) {
  const YAML::Node value = config[key];
  if (!value || value.IsNull()) return std::nullopt;
  T converted{};
  if (YAML::convert<T>::decode(value, converted)) return converted;
  const char* kind = std::is_same_v<T, bool>   ? "true or false"
                     : std::is_arithmetic_v<T> ? "a number"
                                               : "a text";
  throw YAML::Exception(value.Mark(), fmt::format("{} must be {}", key, kind));
}

template <typename T>
T required(const YAML::Node& config, const char* key) {
  const std::optional<T> value = setting<T>(config, key);
  if (!value) throw InputError("{} is missing", key);
  return *value;
}

void set_press(const YAML::Node& config, CellInfo& cell) {
  const auto preset = required<std::string>(config, "press_name");
  if (preset == "no_press") {
    cell.press = kBaselinePress;
    cell.compression_ratio = 0;
    return;
  }
  cell.press = std::ranges::count(kPlainPresets, preset) > 0 ? preset : "kvpress." + preset;
  std::vector<std::string> parameters;
  const auto add = [&](const char* key) {
    const std::optional<std::string> value = setting<std::string>(config, key);
    if (value) parameters.push_back(fmt::format("{}={}", key, *value));
    return value.has_value();
  };
  add("key_channel_compression_ratio");
  add("compression_interval");
  const bool has_threshold = add("threshold");
  cell.token_budget = setting<int64_t>(config, "target_size");
  if (!has_threshold && !cell.token_budget) {
    cell.compression_ratio = setting<double>(config, "head_compression_ratio");
    if (!cell.compression_ratio)
      cell.compression_ratio = required<double>(config, "compression_ratio");
  }
  if (!parameters.empty()) cell.press += fmt::format("({})", fmt::join(parameters, ","));
}

// What a run's config.yaml says.
struct KvpressRun {
  fs::path folder;
  std::string dataset;
  CellInfo cell;  // without a task, if we do not score the data set
  std::map<std::string, std::string> settings{{"tool", "kvpress"}};
};

void read_keys(const YAML::Node& config, KvpressRun& run) {
  if (!config.IsMap()) throw InputError("this is not a config of kvpress");
  const bool sees_question = setting<bool>(config, "query_aware").value_or(false);
  CellInfo& cell = run.cell;
  cell = {.model = required<std::string>(config, "model"),
          .variant = "kvpress",
          .protocol = sees_question ? "question_visible" : "question_hidden"};
  run.dataset = required<std::string>(config, "dataset");
  for (const auto& [theirs, ours] : kTasks) {
    if (run.dataset == theirs) cell.task = ours;
  }
  for (const char* key : {"max_context_length", "max_new_tokens"}) {
    run.settings[key] = setting<std::string>(config, key).value_or("null");
  }
  if (cell.task == "ruler") {
    cell.context_length = setting<int64_t>(config, "data_dir");
  } else if (cell.task == "needle") {
    // Here it is the length of the haystack, so runs that differ in it belong in one table.
    cell.context_length = setting<int64_t>(config, "max_context_length");
    run.settings.erase("max_context_length");
  } else {
    cell.subtask = setting<std::string>(config, "data_dir").value_or("");
    if (cell.subtask.ends_with("_e")) cell.subtask.resize(cell.subtask.size() - 2);
  }
  set_press(config, cell);
  cell.label = cell.press;
  cell.cell_id = cell_name(cell);
}

KvpressRun read_config(const fs::path& folder) {
  const fs::path file = folder / kConfigFile;
  const std::string text = read_text(file, kMiB);
  KvpressRun run{.folder = folder};
  try {
    read_keys(YAML::Load(text), run);
  } catch (const YAML::Exception& fault) {
    throw InputError("{}:{}: {}", file.string(), fault.mark.line + 1, fault.msg);
  } catch (const InputError& fault) {
    throw InputError("{}: {}", file.string(), fault.what());
  }
  return run;
}

Predictions predictions_of(const KvpressRun& run, PeerFormat format) {
  format.subtask = run.cell.subtask;
  Predictions predictions = read_peer_predictions(run.folder / kKvpressPredictions, format);
  for (Record& record : predictions.records) {
    std::string subtask =
        format.subtasks.size() == 1 ? format.subtasks.front() : record.cell.subtask;
    record.cell = run.cell;
    record.cell.subtask = std::move(subtask);
  }
  return predictions;
}

Study scored_study(Study study, Predictions predictions, const PeerScorer& scorer) {
  StudyBuilder builder({});
  for (Record& record : predictions.records) {
    at_place(study.name, [&] { scorer.score(record); });
    builder.add(record);
  }
  study.cells = std::move(builder).finish();
  study.warnings = std::move(predictions.warnings);
  std::ranges::move(warnings_about(study.cells), std::back_inserter(study.warnings));
  return study;
}

Study study_of(const KvpressRun& run, const fs::path& name, const PeerScorer& scorer) {
  if (run.cell.task.empty()) {
    throw InputError("{}: the run is on {}, which kvbench does not score", name.string(),
                     run.dataset);
  }
  return scored_study({.name = name.string(), .settings = run.settings},
                      predictions_of(run, scorer.format(run.cell.task)), scorer);
}

std::string left_out(const KvpressRun& run) {
  return fmt::format("{} is left out, since it is a run on {}", run.folder.string(), run.dataset);
}

std::vector<Study> kvpress_studies_below(const fs::path& parent, const PeerScorer& scorer) {
  std::vector<Study> studies;
  std::vector<std::string> warnings;
  for (const fs::path& folder : folders_holding(parent, kKvpressPredictions)) {
    const KvpressRun run = read_config(folder);
    if (run.cell.task.empty()) {
      warnings.push_back(left_out(run));
    } else {
      studies.push_back(study_of(run, folder, scorer));
    }
  }
  if (studies.empty()) return {};
  for (const fs::path& folder : folders_holding(parent, kPredictionsFile)) {
    warnings.push_back(folder.string() + " is left out; name kvbench's own folders one by one");
  }
  std::ranges::move(warnings, std::back_inserter(studies.front().warnings));
  return studies;
}

// The file lies at MODEL_BUDGET/SUBTASK/METHOD.json, with a LENGTH before the subtask for RULER.
CellInfo factory_cell(const PredictionFile& file, const std::string& task) {
  CellInfo cell{
      .task = task, .subtask = file.subtask, .variant = "official", .protocol = "whole_prompt"};
  fs::path folder = fs::absolute(file.path).lexically_normal().parent_path().parent_path();
  if (task == "ruler") cell.context_length = parse_count(folder.filename().native());
  if (cell.context_length) folder = folder.parent_path();
  const std::string name = folder.filename();
  const size_t last = name.rfind('_');
  const auto budget = last == std::string::npos ? std::nullopt : parse_count(name.substr(last + 1));
  cell.model = budget ? name.substr(0, last) : name;
  if (file.method == kFactoryBaseline) {
    cell.press = kBaselinePress;
    cell.compression_ratio = 0;
  } else {
    cell.press = "factory." + file.method;
    cell.token_budget = budget;
  }
  cell.label = cell.press;
  cell.cell_id = cell_name(cell);
  return cell;
}

std::vector<Study> factory_studies(const fs::path& folder, const PeerScorer& scorer) {
  std::vector<Study> studies;
  for (const std::string task : {"longbench", "ruler"}) {
    PeerFormat format = scorer.format(task);
    std::vector<std::string> of_other_layouts;
    for (const PredictionFile& file : find_prediction_files(folder, format, of_other_layouts)) {
      if (file.method.empty() || without_gz(file.path).extension() != ".json") continue;
      Predictions predictions = read_peer_predictions(file.path, format);
      const CellInfo cell = factory_cell(file, task);
      for (Record& record : predictions.records) record.cell = cell;
      studies.push_back(
          scored_study({.name = file.path.string(), .settings = {{"tool", "KVCache-Factory"}}},
                       std::move(predictions), scorer));
    }
  }
  return studies;
}

}  // namespace

std::vector<Study> read_peer_runs(const fs::path& path, const PeerScorer& scorer) {
  std::error_code ignored;
  if (fs::exists(path / kPredictionsFile, ignored)) return {};
  const fs::path folder = path.filename() == kKvpressPredictions ? path.parent_path() : path;
  if (fs::exists(folder / kKvpressPredictions, ignored)) {
    return {study_of(read_config(folder), path, scorer)};
  }
  std::vector<Study> studies = kvpress_studies_below(path, scorer);
  std::ranges::move(factory_studies(path, scorer), std::back_inserter(studies));
  return studies;
}

Predictions read_kvpress_runs_below(const fs::path& parent, const std::string& task,
                                    const PeerFormat& format) {
  std::vector<KvpressRun> runs;
  Predictions all;
  for (const fs::path& folder : folders_holding(parent, kKvpressPredictions)) {
    KvpressRun run = read_config(folder);
    if (run.cell.task == task) {
      runs.push_back(std::move(run));
    } else {
      all.warnings.push_back(left_out(run));
    }
  }
  // A cell gathers the runs of one press on all subtasks. A repeat, and every run if they differ in
  // model or settings, is a cell of its own instead, named by its folder.
  const auto are_mixed = [](const KvpressRun& one, const KvpressRun& other) {
    if (one.cell.model != other.cell.model || one.settings != other.settings) return true;
    return &one != &other && one.cell == other.cell;
  };
  for (const KvpressRun& run : runs) {
    Predictions predictions = predictions_of(run, format);
    const bool is_apart =
        std::ranges::any_of(runs, [&](const KvpressRun& other) { return are_mixed(run, other); });
    for (Record& record : predictions.records) {
      if (is_apart) record.cell.cell_id = run.folder.lexically_relative(parent);
      all.records.push_back(std::move(record));
    }
    std::ranges::move(predictions.warnings, std::back_inserter(all.warnings));
  }
  return all;
}

}  // namespace kvbench::results
