#include <algorithm>
#include <utility>

#include "base/io/paths.h"
#include "base/json.h"
#include "base/suggest.h"
#include "tasks/file_samples.h"
#include "tasks/rows.h"
#include "tasks/scoring/math_verify.h"
#include "tasks/scoring/metrics.h"

namespace kvbench::tasks {
namespace {

ColumnMap read_column_map(const Json& value) {
  if (!value.is_object() || !std::ranges::all_of(value, &Json::is_string)) {
    throw InputError(R"(must be an object such as {{"context": "document"}}, got {})",
                     excerpt(value));
  }
  const std::vector<std::string> ours = column_names();
  for (const auto& [name, theirs] : value.items()) {
    if (std::ranges::count(ours, name) > 0) continue;
    throw InputError("has our names as keys: {}", unknown_name("column", name, ours));
  }
  return value.get<ColumnMap>();
}

Json column_map_schema() {
  return {{"type", "object"},
          {"propertyNames", {{"enum", column_names()}}},
          {"additionalProperties", {{"type", "string"}}}};
}

class Jsonl : public Task {
 public:
  void declare(Params& params) override {
    params.add("path", path_, Choices{},
               "A table with context, question and answer, or with turns or messages: JSON lines, "
               "a JSON list, .csv, .tsv or .parquet.");
    params.require();
    params.add({.name = "columns",
                .help = R"(The file's own names for columns, such as {"context": "document"}.)",
                .accepts = "an object of texts",
                .set = [this](const Json& value) { renamed_ = read_column_map(value); },
                .get = [this] { return Json(renamed_); },
                .schema = column_map_schema});
    params.add("metric", metric_, metric_choices(),
               "How answers are scored. With ruler, each row is scored by the rule of the RULER "
               "subtask in its task column.");
    params.add("samples", count_, at_least(1), "How many rows to take. By default all.");
    declare_variant(params, variant_, "Whose clean-up of predictions the ruler metric applies.");
    answer_.declare(params);
  }

  void prepare(const std::filesystem::path& folder) override {
    answer_.check();
    path_ = resolve_path(folder, path_);
    read_file();
    if (samples_.size() == 0) throw InputError("{}: the file has no rows", path_);
    if (count_ > samples_.size()) {
      throw InputError("samples is {}, but {} holds only {}", *count_, path_, samples_.size());
    }
    samples_.group_by_context();
    if (count_) samples_.keep_first(*count_);
  }

  TaskTraits traits() const override { return {.variant = variant_, .metric = metric_}; }

  std::unique_ptr<Samples> samples(const TaskSetting& /*setting*/) const override {
    if (metric_ == "math_verify") require_math_verify();
    return std::make_unique<FileSamples>(samples_);
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    if (metric_ != "ruler") return find_metric(metric_)(prediction.text, sample.answers);
    return ruler_score(sample.key.subtask, variant_, prediction.text, sample.answers);
  }

 private:
  void read_file() {
    std::vector<std::string> header = column_names();
    for (const auto& [ours, theirs] : renamed_) header.push_back(column_key(theirs));
    const auto read = [this](const Row& row) {
      // Indentation is part of a line of code.
      return std::vector{row_to_sample(row, {.renamed = renamed_,
                                             .trims_answers = metric_ != "code_sim",
                                             .unused = &samples_.unused()})};
    };
    const std::string stem = without_gz(path_).stem();
    const auto accept = [&](SampleKey& key) {
      if (key.subtask.empty()) key.subtask = stem;
      if (key.id.empty()) key.id = fmt::format("{}-{}", stem, samples_.size());
      return true;
    };
    samples_ = FileSamples(answer_);
    samples_.add(path_, {.columns = header, .read = read, .accept = accept});
  }

  std::string path_;
  ColumnMap renamed_;
  std::string metric_ = "string_match_all";
  std::optional<int64_t> count_;
  std::string variant_ = "official";
  AnswerOptions answer_;
  FileSamples samples_;
};

const RegisterTask<Jsonl> kJsonl{"jsonl", "Your own questions or dialogues, from a file."};

}  // namespace
}  // namespace kvbench::tasks
