#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "base/files.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/paths.h"
#include "base/utf8.h"
#include "tasks/metrics.h"
#include "tasks/options.h"
#include "tasks/rows.h"

namespace kvbench {
namespace {

// Where a sample lies in the file. Its text is read again when it is needed.
struct Row {
  SampleKey key;
  int64_t line_offset;
  int64_t line_number;
  uint64_t line_hash;
};

Sample parse_row(std::string_view line, const std::string& path, int64_t line_number) {
  const std::string place = fmt::format("{}:{}", path, line_number);
  if (trim(line).starts_with('[') || trim(line) == "{") {
    throw InputError("{}: each line must be one whole JSON object, with no list around them",
                     place);
  }
  return row_to_sample(parse_json(line, path, {.first_line = line_number}), place);
}

// Contexts stay in the order of their first rows.
void group_by_context(std::vector<Row>& rows) {
  std::map<std::string, int64_t> first_lines;
  for (const Row& row : rows) first_lines.emplace(row.key.context_id, row.line_number);
  std::ranges::stable_sort(rows, {},
                           [&](const Row& row) { return first_lines[row.key.context_id]; });
}

std::vector<Row> index_rows(const std::filesystem::path& path) {
  LineReader reader(path);
  if (!std::filesystem::is_regular_file(path)) {
    throw InputError("{}: must be a regular file, since it is read twice", path.string());
  }
  const std::string stem = path.stem();
  std::vector<Row> rows;
  std::map<std::string, int64_t> lines_by_id;
  for (std::string line; reader.next(line);) {
    if (trim(line).empty()) continue;
    SampleKey key = parse_row(line, path, reader.line_number()).key;
    if (key.subtask.empty()) key.subtask = stem;
    if (key.id.empty()) key.id = fmt::format("{}-{}", stem, rows.size());
    const auto [earlier, is_new] = lines_by_id.emplace(key.id, reader.line_number());
    if (!is_new) {
      throw InputError("{}:{}: the sample_id {} is also that of line {}", path.string(),
                       reader.line_number(), excerpt(key.id), earlier->second);
    }
    rows.push_back(
        {std::move(key), reader.line_offset(), reader.line_number(), Hasher().add(line).value()});
  }
  if (rows.empty()) throw InputError("{}: the file has no rows", path.string());
  group_by_context(rows);
  return rows;
}

class JsonlSamples : public Samples {
 public:
  JsonlSamples(std::string path, std::span<const Row> rows, AnswerOptions answer)
      : path_(std::move(path)), rows_(rows), answer_(std::move(answer)) {}

  int64_t size() const override { return std::ssize(rows_); }
  SampleKey key(int64_t index) const override { return rows_[index].key; }

  Sample at(int64_t index) const override {
    const Row& row = rows_[index];
    LineReader reader(path_);
    reader.seek(row.line_offset, row.line_number);
    std::string line;
    if (!reader.next(line) || Hasher().add(line).value() != row.line_hash) {
      throw InputError("{}:{}: the file has changed since it was checked", path_, row.line_number);
    }
    Sample sample = parse_row(line, path_, row.line_number);
    sample.key = row.key;
    answer_.apply(sample);
    return sample;
  }

 private:
  std::string path_;
  std::span<const Row> rows_;
  AnswerOptions answer_;
};

class Jsonl : public Task {
 public:
  void declare(Params& params) override {
    params.add("path", path_, Choices{},
               "A file with one JSON object a line, each with context, question and answer.");
    params.require();
    Choices metrics = metric_names();
    metrics.emplace_back("ruler");
    params.add("metric", metric_, metrics,
               "How answers are scored. With ruler, as the RULER subtask in the task column is.");
    params.add("samples", samples_, at_least(1), "How many rows to take. By default all.");
    declare_variant(params, variant_, "Whose clean-up of predictions the ruler metric applies.");
    answer_.declare(params);
  }

  void prepare(const std::filesystem::path& folder) override {
    answer_.check();
    path_ = resolve_path(folder, path_);
    rows_ = index_rows(path_);
    if (samples_ > std::ssize(rows_)) {
      throw InputError("samples is {}, but {} holds only {}", *samples_, path_, rows_.size());
    }
    if (samples_) rows_.resize(*samples_);
  }

  TaskTraits traits() const override { return {.variant = variant_, .metric = metric_}; }

  std::unique_ptr<Samples> samples(const TaskSetting& /*setting*/) const override {
    return std::make_unique<JsonlSamples>(path_, rows_, answer_);
  }

  double score(const Sample& sample, const Prediction& prediction) const override {
    if (metric_ != "ruler") return find_metric(metric_)(prediction.text, sample.answers);
    return ruler_score(sample.key.subtask, variant_, prediction.text, sample.answers);
  }

 private:
  std::string path_;
  std::string metric_ = "string_match_all";
  std::optional<int64_t> samples_;
  std::string variant_ = "official";
  AnswerOptions answer_;
  std::vector<Row> rows_;
};

const RegisterTask<Jsonl> kEntry{"jsonl", "Your own contexts, questions and answers, from a file."};

}  // namespace
}  // namespace kvbench
