#include "results/import/peer_predictions.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/errors.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/table/table_file.h"
#include "base/table/unused_columns.h"
#include "base/trace.h"
#include "base/utf8.h"
#include "results/format/escape.h"
#include "results/import/peer_files.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kKvpressColumn = "predicted_answer";

// The known tools also write these columns, which no scorer needs.
constexpr std::string_view kBookkeeping =
    "_id id index unique_id sample_idx dataset language prompt input context problem solution "
    "subject level domain sub_domain choice_a choice_b choice_c choice_d options pred judge "
    "qa_pairs others truncation max_new_tokens prefill_tokens output_tokens total_tokens "
    "turn_idx lang func_name";

std::string text_or_nothing(const Row& row, std::string_view column) {
  return row.has(column) ? valid_utf8(row.text(column)) : "";
}

// LongBench has a length in words. LongBench v2 has one in three classes, and a difficulty.
void add_facts(const Row& row, Record& record) {
  for (const char* column : {"length", "difficulty"}) {
    const std::string fact = text_or_nothing(row, column);
    if (fact.empty()) continue;
    if (fact.find_first_not_of("0123456789.") == std::string::npos) {
      record.metrics[column] = row.number(column);
    } else {
      record.metrics[fmt::format("{}_{}", column, fact)] = 1;
    }
  }
  if (row.has("all_classes")) record.classes = row.texts("all_classes");
  if (row.has("compression_ratio")) record.measured_ratio = row.number("compression_ratio");
  if (row.has("needle_depth")) record.metrics["depth"] = row.number("needle_depth");
}

// `chosen` is the value of the command-line option, if it was given.
std::string_view column_of(const Row& row, const std::string& chosen, std::string_view option,
                           std::initializer_list<std::string_view> known) {
  const std::string_view column = chosen.empty() ? row.first_of(known) : chosen;
  if (row.has_column(column)) return column;
  throw InputError("{}; name yours with `kvbench score {} NAME`", row.describe_lack(column),
                   option);
}

// A null prediction means that the tool failed. An empty CSV field is an empty answer, as in
// kvpress.
using Rows = std::vector<std::optional<Record>>;

std::optional<Record> record_of(const Row& row, const PeerFormat& format) {
  // LongBench v2's pred is not the response, but the letter that was found in it.
  const std::string_view output =
      column_of(row, format.prediction_column, "--prediction-column",
                {kKvpressColumn, "response", "prediction", "pred", "output"});
  const std::string_view answer =
      column_of(row, format.answer_column, "--answer-column",
                {"answer", "answers", "outputs", "ground_truth", "label", "needle"});
  Record record{.cell = {.subtask = text_or_nothing(row, "task"),
                         .variant = output == kKvpressColumn ? "kvpress" : ""},
                .prompt_hash = Hasher().add(text_or_nothing(row, "question")).hex(),
                .prediction = text_or_nothing(row, output),
                .answers = format.single_answer && !row.is_typed() ? std::vector{row.text(answer)}
                                                                   : row.texts(answer)};
  if (std::ranges::all_of(record.answers, &std::string::empty)) {
    throw InputError("the row has no {}", answer);
  }
  add_facts(row, record);
  if (row.is_typed() && !row.has(output)) return std::nullopt;
  if (const Json* prompt = row.find("prompt");
      prompt != nullptr && prompt->is_string() &&
      trim(prompt->get_ref<const std::string&>()).ends_with(kTraceOpening)) {
    record.prediction = with_open_trace_marked(std::move(record.prediction));
  }
  return record;
}

// LooGLE writes all the answers about a document in one row.
Rows records_of_document(const Row& row) {
  const Json predictions = row.list("llm_output");
  const std::vector<std::string> answers = row.texts("output");
  if (predictions.size() != answers.size()) {
    throw InputError("llm_output has {} texts, but output {}", predictions.size(), answers.size());
  }
  Rows records(answers.size());
  for (size_t i = 0; i < answers.size(); ++i) {
    const Json& given = predictions[i];
    if (given.is_null()) continue;
    records[i] = {.prediction = given.is_structured() ? dump_json(given) : cell_text(given),
                  .answers = {answers[i]}};
  }
  return records;
}

// kvpress stores no id and no context. So a sample is identified by its subtask, prefix and gold
// answers, and by how often those have occurred. That also works if only part of the set was run.
std::string sample_id(const Record& record, const Row& row, std::map<uint64_t, int64_t>& seen) {
  Hasher id;
  id.add(record.cell.subtask).add(text_or_nothing(row, "answer_prefix"));
  if (row.has("needle_depth")) id.add(row.text("needle_depth"));
  for (const std::string& answer : record.answers) id.add(answer);
  return fmt::format("{}-{}", id.hex(), seen[id.value()]++);
}

// LongBench-E calls hotpotqa hotpotqa_e. The result is empty if the name is not a subtask.
std::string known_subtask(std::string name, const PeerFormat& format) {
  if (name.ends_with("_e")) name.resize(name.size() - 2);
  return std::ranges::count(format.subtasks, name) > 0 ? name : "";
}

std::string subtask_of(const Record& record, const Row& row, const PredictionFile& file,
                       const PeerFormat& format) {
  const std::string& named = record.cell.subtask;
  if (!named.empty()) {
    return known_subtask(named, format).empty() ? named : known_subtask(named, format);
  }
  if (!file.subtask.empty()) return file.subtask;
  const std::string set = known_subtask(text_or_nothing(row, "dataset"), format);
  return set.empty() ? without_gz(file.path).stem().string() : set;
}

// SCBench compares a prediction with the answers of all rows that have the same column repo.
void add_rival_functions(const std::vector<size_t>& of_repository, std::vector<Record>& records) {
  std::vector<std::string> functions;
  for (const size_t index : of_repository) {
    const std::string& function = records[index].answers.front();
    if (std::ranges::count(functions, function) == 0) functions.push_back(function);
  }
  for (const size_t index : of_repository) records[index].classes = functions;
}

void read_file(const PredictionFile& file, const PeerFormat& format, UnusedColumns& unused,
               Predictions& all) {
  const TableFile table(file.path, {.columns = {std::string(kKvpressColumn), "pred", "prediction",
                                                "output", "answer", "answers", "task",
                                                column_key(format.prediction_column.empty()
                                                               ? "response"
                                                               : format.prediction_column)},
                                    .allow_stray_bytes = true});
  std::map<uint64_t, int64_t> seen;
  std::map<std::string, std::vector<size_t>> repositories;
  int64_t rows = 0;
  int64_t nulls = 0;
  table.scan([&](const Row& row, const RowPlace& /*place*/) {
    const bool is_document = format.prediction_column.empty() && row.has("llm_output");
    for (auto& record : is_document ? records_of_document(row) : Rows{record_of(row, format)}) {
      ++rows;
      if (!record) {
        ++nulls;
        continue;
      }
      record->sample_id = sample_id(*record, row, seen);
      record->cell.subtask = subtask_of(*record, row, file, format);
      record->cell.cell_id = file.cell;
      record->cell.press = file.method == kFactoryBaseline ? kBaselinePress : file.method;
      if (!file.method.empty() && record->cell.variant.empty()) record->cell.variant = "official";
      if (row.has("func_name") && row.has("repo") && record->cell.subtask.ends_with("repoqa")) {
        repositories[row.text("repo")].push_back(all.records.size());
      }
      unused.add(row, kBookkeeping);
      all.records.push_back(std::move(*record));
    }
    return true;
  });
  for (const auto& [name, indices] : repositories) add_rival_functions(indices, all.records);
  if (nulls == 0) return;
  all.warnings.push_back(fmt::format("{}: {} of {} predictions are null, and are left out",
                                     file.path.string(), nulls, rows));
}

std::string subtask_of_file(const fs::path& file, const PeerFormat& format) {
  if (!format.subtask.empty()) return format.subtask;
  if (format.subtasks.size() == 1) return format.subtasks.front();
  return name_within(file, format.subtasks);
}

}  // namespace

Predictions read_peer_predictions(const fs::path& path, const PeerFormat& format) {
  std::error_code ignored;
  const fs::path source =
      fs::exists(path / kKvpressPredictions, ignored) ? path / kKvpressPredictions : path;
  Predictions all;
  std::vector<PredictionFile> files;
  if (fs::is_directory(source, ignored)) {
    files = find_prediction_files(source, format, all.warnings);
  } else {
    files.push_back({source, subtask_of_file(source, format)});
  }
  if (files.empty()) {
    throw InputError(
        "{}: there are no predictions; no table there is named after {}, so give a file's path",
        source.string(), format.subtask.empty() ? "a subtask" : format.subtask);
  }
  UnusedColumns unused;
  for (const PredictionFile& file : files) read_file(file, format, unused, all);
  if (all.records.empty()) {
    throw InputError("{}: there are no predictions{}", source.string(),
                     all.warnings.empty() ? "" : "; " + all.warnings.back());
  }
  std::ranges::move(unused.warnings(source.string()), std::back_inserter(all.warnings));
  return all;
}

}  // namespace kvbench::results
