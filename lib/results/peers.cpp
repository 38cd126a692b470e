#include "results/peers.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "base/errors.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/utf8.h"
#include "results/alarms.h"
#include "results/csv.h"
#include "results/wording.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPredictionsFile = "predictions.csv";
constexpr std::string_view kConfigFile = "config.yaml";

// The presets of kvpress's evaluation that are a press of the same name with its defaults.
constexpr std::array<std::string_view, 9> kPlainPresets{
    "random", "knorm",     "keydiff", "streaming_llm",     "snapkv",
    "tova",   "pyramidkv", "lagkv",   "observed_attention"};

class Columns {
 public:
  explicit Columns(const CsvRow& header) {
    for (const std::string& name : header.fields) names_.push_back(to_lower(trim(name)));
  }

  [[nodiscard]] bool has(std::string_view name) const {
    return std::ranges::count(names_, name) > 0;
  }

  [[nodiscard]] std::string field(const CsvRow& row, std::string_view name) const {
    return has(name) ? row.fields[std::ranges::find(names_, name) - names_.begin()] : "";
  }

 private:
  std::vector<std::string> names_;
};

// kvpress keeps no id and no context. A sample is known by what it asks and expects, which also
// holds when only a fraction of the set was run, and by how often that has occurred.
Record record_of(const CsvRow& row, const Columns& columns, std::map<uint64_t, int64_t>& seen) {
  Record record{.cell = {.subtask = columns.field(row, "task")},
                .prompt_hash = Hasher().add(columns.field(row, "question")).hex(),
                .prediction = columns.field(row, "predicted_answer"),
                .answers = parse_printed_list(columns.field(row, "answer"))};
  if (record.answers.empty() || record.answers.front().empty()) {
    throw InputError("the row has no answer");
  }
  Hasher id;
  id.add(record.cell.subtask).add(columns.field(row, "answer_prefix"));
  for (const std::string& answer : record.answers) id.add(answer);
  record.sample_id = fmt::format("{}-{}", id.hex(), seen[id.value()]++);
  const Json ratio = Json::parse(columns.field(row, "compression_ratio").substr(0, kDeepestJson),
                                 nullptr, /*allow_exceptions=*/false);
  if (ratio.is_number()) record.measured_ratio = ratio.get<double>();
  return record;
}

std::vector<Record> read_kvpress_rows(const fs::path& file) {
  const std::vector<CsvRow> rows = read_csv(file);
  if (rows.empty()) return {};
  const Columns columns(rows.front());
  for (const char* name : {"predicted_answer", "answer"}) {
    if (!columns.has(name)) {
      throw InputError("{}:{}: there is no column {}", file.string(), rows.front().line, name);
    }
  }
  std::map<uint64_t, int64_t> seen;
  std::vector<Record> records;
  for (const CsvRow& row : std::span(rows).subspan(1)) {
    try {
      records.push_back(record_of(row, columns, seen));
    } catch (const InputError& fault) {
      throw InputError("{}:{}: {}", file.string(), row.line, fault.what());
    }
  }
  return records;
}

std::vector<Record> read_ruler_rows(const fs::path& file) {
  std::vector<Record> records;
  LineReader lines(file);
  for (std::string line; lines.next(line);) {
    if (trim(line).empty()) continue;
    const Json row = parse_json(line, file.string(), {.first_line = lines.line_number()});
    if (!row.contains("pred") || !row["pred"].is_string() || !row.contains("outputs") ||
        row["outputs"].empty() || row["outputs"].is_object()) {
      throw InputError(R"({}:{}: a row needs a text "pred" and a list "outputs")", file.string(),
                       lines.line_number());
    }
    Record& record = records.emplace_back(Record{.prediction = row["pred"].get<std::string>()});
    for (const Json& answer : row["outputs"]) {
      record.answers.push_back(answer.is_string() ? answer.get<std::string>() : dump_json(answer));
    }
  }
  return records;
}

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

CellInfo cell_in(const YAML::Node& config) {
  if (!config.IsMap()) throw InputError("this is not a config of kvpress");
  const bool sees_question = setting<bool>(config, "query_aware").value_or(false);
  CellInfo cell{.model = required<std::string>(config, "model"),
                .task = required<std::string>(config, "dataset"),
                .variant = "kvpress",
                .protocol = sees_question ? "question_visible" : "question_hidden",
                .metric = "string_match"};
  if (cell.task != "ruler") throw InputError("only runs on ruler can be read, not {}", cell.task);
  cell.context_length = setting<int64_t>(config, "data_dir");
  set_press(config, cell);
  cell.label = cell.press;
  cell.cell_id = cell_name(cell);
  return cell;
}

fs::path folder_of(const fs::path& path) {
  return path.filename() == kPredictionsFile ? path.parent_path() : path;
}

}  // namespace

bool is_kvpress_run(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(folder_of(path) / kPredictionsFile, ignored) &&
         !fs::exists(path / kRecordFile, ignored);
}

Study read_kvpress_run(const fs::path& path, const Scorer& scorer) {
  const fs::path file = folder_of(path) / kConfigFile;
  const std::string text = read_text(file, kMiB);
  Study study{.name = path.string(), .settings = {{"tool", "kvpress"}}};
  CellInfo cell;
  try {
    const YAML::Node config = YAML::Load(text);
    cell = cell_in(config);
    for (const char* key : {"max_context_length", "max_new_tokens"}) {
      study.settings[key] = setting<std::string>(config, key).value_or("null");
    }
  } catch (const YAML::Exception& fault) {
    throw InputError("{}:{}: {}", file.string(), fault.mark.line + 1, fault.msg);
  } catch (const InputError& fault) {
    throw InputError("{}: {}", file.string(), fault.what());
  }
  StudyBuilder builder({});
  for (Record& record : read_peer_predictions(folder_of(path) / kPredictionsFile, "")) {
    cell.subtask = record.cell.subtask;
    record.cell = cell;
    record.score = scorer(record);
    builder.add(record);
  }
  study.cells = std::move(builder).finish();
  study.warnings = alarms_of(study.cells);
  return study;
}

std::vector<Record> read_peer_predictions(const fs::path& path, const std::string& subtask) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? path / kPredictionsFile : path;
  const std::string ending = to_lower(file.extension().string());
  std::vector<Record> records =
      ending == ".csv" || ending == ".tsv" ? read_kvpress_rows(file) : read_ruler_rows(file);
  if (records.empty()) throw InputError("{}: there are no predictions", file.string());
  for (Record& record : records) {
    if (record.cell.subtask.empty()) {
      record.cell.subtask = subtask.empty() ? file.stem().string() : subtask;
    }
  }
  return records;
}

}  // namespace kvbench
