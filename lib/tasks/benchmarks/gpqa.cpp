// GPQA Diamond (Rein et al., arXiv 2311.12022), prompted and scored as in OpenAI's simple-evals.
#include <tuple>
#include <utility>

#include "base/hash.h"
#include "base/random.h"
#include "base/utf8.h"
#include "tasks/benchmarks/benchmark.h"
#include "text/pattern.h"

namespace kvbench::tasks {
namespace {

constexpr int64_t kShuffles = 4;

// The first letter that is given as the answer, in the case in which it is written. It may be
// empty.
std::string_view chosen_letter(std::string_view text) {
  static const text::Pattern choice = text::Pattern::regex(R"((?i:answer[ \t]*:[ \t]*\$?[A-D]))");
  const auto [start, end] = choice.find(text, 0);
  return start < end ? text.substr(end - 1, 1) : "";
}

class Gpqa : public Benchmark {
 public:
  Gpqa()
      : Benchmark({.prompts = "reasoning",
                   .subtasks = {"gpqa"},
                   .hub_name = "Idavidrein/gpqa",
                   .variants = {"official"}}) {}

  TaskTraits traits() const override {
    TaskTraits traits = traits_with("accuracy", true);
    traits.truncation = "error";
    return traits;
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    return percent_if(chosen_letter(prediction.text) == sample.answers.front());
  }

  FurtherScores score_further(const Sample& /*sample*/,
                              const Prediction& prediction) const override {
    return {{"score_answered", percent_if(!chosen_letter(prediction.text).empty())}};
  }

 protected:
  std::vector<std::string> patterns(const std::string& /*subtask*/) const override {
    return table_patterns("gpqa_diamond");
  }

  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    const auto cell = [&](const char* column) {
      std::string text = row.text(column);
      if (trim(text).empty()) throw InputError("{} must not be blank", column);
      return text;
    };
    const std::string question = cell("Question");
    const Words options{cell("Correct Answer"), cell("Incorrect Answer 1"),
                        cell("Incorrect Answer 2"), cell("Incorrect Answer 3")};
    // The file has dozens of columns about its validation, which deserve no warning.
    for (const std::string& column : row.unread()) std::ignore = row.has(column);
    Random random(Hasher().add(question).value());
    std::vector<Sample> samples;
    for (int64_t shuffle = 0; shuffle < kShuffles; ++shuffle) {
      Words shown = options;
      random.shuffle(shown);
      Fields fields = lettered(shown);
      fields["question"] = question;
      samples.push_back(prompt(subtask, std::move(fields)));
      samples.back().answers = {choice_labels({options.front()}, shown).back()};
    }
    return samples;
  }
};

const RegisterTask<Gpqa> kGpqa{"gpqa", "GPQA Diamond's 198 multiple-choice questions in science."};

}  // namespace
}  // namespace kvbench::tasks
