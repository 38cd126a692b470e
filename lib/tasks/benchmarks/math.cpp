// MATH-500 and AIME 2025. Their long answers test the presses that evict while decoding.
#include "base/json.h"
#include "base/scan.h"
#include "base/table/literal.h"
#include "tasks/benchmarks/benchmark.h"
#include "tasks/columns.h"
#include "tasks/scoring/math_verify.h"
#include "tasks/scoring/metrics.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

// A table may print a gold answer as a list of one, ['214']. But [2,5] is an interval.
Words golds_of(const Sample& sample) {
  Words golds;
  for (const std::string& answer : sample.answers) {
    const bool is_quoted =
        answer.starts_with("['") || answer.starts_with("[\"") || answer.starts_with("[np.");
    const bool is_integer = answer.size() > 2 && answer.starts_with('[') &&
                            answer.find_first_not_of("0123456789", 1) == answer.size() - 1 &&
                            answer.ends_with(']');
    if (is_quoted || is_integer) {
      for (const Json& gold : parse_list_cell(answer)) golds.push_back(cell_text(gold));
    } else {
      golds.push_back(answer);
    }
  }
  return golds;
}

class Math : public Benchmark {
 public:
  TaskTraits traits() const override {
    TaskTraits traits = traits_with(is_official() ? "math_verify" : "boxed_unbalanced", true);
    traits.truncation = "error";
    traits.single_answer = true;
    return traits;
  }

  std::unique_ptr<Samples> samples(const TaskSetting& setting) const override {
    if (is_official()) require_math_verify();
    return Benchmark::samples(setting);
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    const Words golds = golds_of(sample);
    if (is_official()) return math_verify(prediction.text, golds);
    return percent_if(kvpress_box(prediction.text) == golds.front());
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    const Words golds = golds_of(sample);
    FurtherScores scores{
        {"score_answered", percent_if(contains(prediction.text, kBoxOpening))},
        {is_official() ? "score_boxed" : "score_balanced", boxed(prediction.text, golds)}};
    if (is_official()) return scores;
    scores["score_with_trace"] = percent_if(kvpress_box(prediction.with_trace) == golds.front());
    return scores;
  }

 protected:
  using Benchmark::Benchmark;

  // The part of the output that kvpress's scorer takes for the answer.
  virtual std::optional<std::string_view> kvpress_box(std::string_view text) const = 0;

  static std::string_view up_to_brace(std::string_view text) {
    return text.substr(0, text.find('}'));
  }

  std::vector<std::string> patterns(const std::string& /*subtask*/) const override {
    std::vector<std::string> all = table_patterns("test*");
    all.emplace_back("*.jsonl");
    return all;
  }

  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    Sample sample =
        is_prepared(row)
            ? prepared_prompt(row)
            : prompt(subtask, {{"problem", row.text(row.first_of({"problem", "question"}))}});
    sample.answers = row.is_typed() ? row.texts("answer") : Words{row.text("answer")};
    golds_of(sample);
    return {std::move(sample)};
  }
};

class Math500 : public Math {
 public:
  Math500() : Math({"math", {"math500"}, "HuggingFaceH4/MATH-500", "alessiodevoto/math500"}) {}

 protected:
  std::optional<std::string_view> kvpress_box(std::string_view text) const override {
    take(text, text.find(kBoxOpening));
    if (!skip(text, kBoxOpening)) return std::nullopt;
    return up_to_brace(text.substr(0, text.find(kBoxOpening)));
  }
};

class Aime25 : public Math {
 public:
  Aime25() : Math({"math", {"aime25"}, "opencompass/AIME2025", "alessiodevoto/aime25"}) {}

 protected:
  std::optional<std::string_view> kvpress_box(std::string_view text) const override {
    if (contains(text, kBoxOpening)) take(text, text.rfind(kBoxOpening) + kBoxOpening.size());
    return up_to_brace(text);
  }
};

const RegisterTask<Math500> kMath500{"math500", "500 competition problems of the MATH set."};
const RegisterTask<Aime25> kAime25{"aime25", "The 30 problems of AIME 2025."};

}  // namespace
}  // namespace kvbench::tasks
