// AIME 2024, with the prompt of R-KV (Cai et al., arXiv 2505.24133).
#include <algorithm>
#include <iterator>
#include <utility>

#include "base/json.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/benchmarks/benchmark.h"
#include "tasks/scoring/metrics.h"

namespace kvbench::tasks {
namespace {

int64_t gold_integer(const std::string& answer) {
  if (const std::optional<int64_t> number = parse_count(trim(answer))) return *number;
  throw InputError("answer must be a whole number, got {}", excerpt(answer));
}

class Aime24 : public Benchmark {
 public:
  Aime24()
      : Benchmark({.prompts = "reasoning",
                   .subtasks = {"aime24"},
                   .hub_name = "Maxwell-Jia/AIME_2024",
                   .variants = {"official"}}) {}

  TaskTraits traits() const override {
    TaskTraits traits = traits_with("boxed_integer", false);
    traits.truncation = "error";
    return traits;
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    const int64_t gold = gold_integer(sample.answers.front());
    return percent_if(parse_count(trim(last_box(prediction.text).value_or(""))) == gold);
  }

  FurtherScores score_further(const Sample& /*sample*/,
                              const Prediction& prediction) const override {
    return {{"score_answered", percent_if(contains(prediction.text, kBoxOpening))}};
  }

 protected:
  std::vector<std::string> patterns(const std::string& /*subtask*/) const override {
    Words all;
    for (const char* name : {"aime_2024*", "aime24", "train*", "test*"}) {
      std::ranges::move(table_patterns(name), std::back_inserter(all));
    }
    return all;
  }

  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    Sample sample = prompt(subtask, {{"problem", row.text(row.first_of({"problem", "question"}))}});
    sample.answers = {std::to_string(gold_integer(row.text("answer")))};
    return {std::move(sample)};
  }
};

const RegisterTask<Aime24> kAime24{"aime24", "The 30 problems of AIME 2024."};

}  // namespace
}  // namespace kvbench::tasks
