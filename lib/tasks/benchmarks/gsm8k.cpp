// GSM8K (Cobbe et al., arXiv 2110.14168), prompted and scored as in lm-evaluation-harness.
#include <algorithm>
#include <optional>
#include <utility>

#include "base/hash.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/benchmarks/benchmark.h"
#include "tasks/ruler/generator.h"
#include "text/pattern.h"

namespace kvbench::tasks {
namespace {

constexpr std::string_view kResultMark = "#### ";
constexpr int64_t kUsualShots = 5;

// The form in which numbers are compared. Of a worked solution, only the result is left.
std::string bare_result(std::string_view text) {
  if (contains(text, kResultMark)) take(text, text.rfind(kResultMark) + kResultMark.size());
  std::string result = replaced(replaced(trim(text), ",", ""), "$", "");
  if (result.ends_with('.')) result.pop_back();
  return result;
}

std::vector<std::string_view> matches_in(std::string_view text, const text::Pattern& pattern) {
  std::vector<std::string_view> matches;
  for (size_t from = 0; from < text.size();) {
    const auto [start, end] = pattern.find(text, from);
    if (start < end) matches.push_back(text.substr(start, end - start));
    from = end;
  }
  return matches;
}

Words split_patterns(const std::string& split) {
  Words all;
  for (const std::string& name : {"main/" + split + "*", split, split + "-*"}) {
    for (const std::string_view ending : kTableEndings) all.push_back(name + std::string(ending));
  }
  return all;
}

class Gsm8k : public Benchmark {
 public:
  Gsm8k()
      : Benchmark({.prompts = "reasoning",
                   .subtasks = {"gsm8k"},
                   .hub_name = "openai/gsm8k",
                   .variants = {"official"}}) {}

  void declare(Params& params) override {
    constexpr double kMostShots = 10'000;
    Benchmark::declare(params);
    params.add("shots", shots_, between(0, kMostShots),
               "How many solved examples make the context. By default five, if there are so many.");
  }

  TaskTraits traits() const override {
    TaskTraits traits = traits_with("flexible_match", false);
    traits.truncation = "error";
    traits.single_answer = true;
    return traits;
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    static const text::Pattern number = text::Pattern::regex(R"(-?[\$0-9.,]{2,}|-?[0-9]+)");
    const std::vector<std::string_view> found = matches_in(prediction.text, number);
    return percent_if(!found.empty() && is_result(found.back(), sample));
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    static const text::Pattern marked = text::Pattern::regex("#### -?[0-9.,]+");
    const std::vector<std::string_view> found = matches_in(prediction.text, marked);
    return {{"score_strict", percent_if(!found.empty() && is_result(found.front(), sample))}};
  }

 protected:
  std::vector<std::string> patterns(const std::string& /*subtask*/) const override {
    return split_patterns("test");
  }

  // As in the harness, a data set without a training split takes its examples from its other rows.
  void read_ahead(const SourceOptions& options) const override {
    examples_.clear();
    if (shots_ == 0) return;
    const std::filesystem::path source = options.source;
    const bool is_file = !is_on_hub(options.source) && !std::filesystem::is_directory(source);
    auto files = source_files(is_file ? source.parent_path() : source, split_patterns("train"));
    if (files.empty()) files = source_files(source, split_patterns("test"));
    for (const std::filesystem::path& file : files) {
      const TableFile table(file, {.columns = {"question", "answer"}});
      table.scan([&](const Row& row, const RowPlace& /*place*/) {
        examples_.emplace_back(row.text("question"), row.text("answer"));
        return true;
      });
    }
  }

  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    const std::string question = row.text("question");
    Sample sample = prompt(subtask, {{"examples", examples_for(question)}, {"question", question}});
    sample.answers = {bare_result(row.text("answer"))};
    const std::string& result = sample.answers.front();
    if (result.empty() || result.find_first_not_of("-0123456789.") != std::string::npos) {
      throw InputError(R"(answer must be a number, or end in one after "{}")", kResultMark);
    }
    sample.stop = {"Question:"};
    return {std::move(sample)};
  }

 private:
  using Example = std::pair<std::string, std::string>;  // a question and its solution

  static bool is_result(std::string_view number, const Sample& sample) {
    return bare_result(number) == bare_result(sample.answers.front());
  }

  // Each question draws its own examples, so the samples are independent of each other.
  std::string examples_for(const std::string& question) const {
    std::vector<const Example*> others;
    for (const Example& example : examples_) {
      if (example.first != question) others.push_back(&example);
    }
    const int64_t count = shots_.value_or(std::min(kUsualShots, std::ssize(others)));
    if (count > std::ssize(others)) {
      throw InputError("shots is {}, but there are only {} examples", count, others.size());
    }
    Random random(Hasher().add(question).value());
    std::string text;
    for (const int64_t index : ruler::draw_distinct(random, count, std::ssize(others))) {
      const auto& [asked, solution] = *others[index];
      text += fmt::format("{} {}\n\n", prompt("gsm8k", {{"question", asked}}).question, solution);
    }
    return text;
  }

  std::optional<int64_t> shots_;
  mutable std::vector<Example> examples_;
};

const RegisterTask<Gsm8k> kGsm8k{"gsm8k", "1,319 word problems of school arithmetic."};

}  // namespace
}  // namespace kvbench::tasks
