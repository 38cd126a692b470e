// InfiniteBench (Zhang et al., arXiv 2402.13718).
#include "tasks/scoring/infinitebench.h"

#include <algorithm>

#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/benchmarks/benchmark.h"
#include "tasks/columns.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

bool is_choice(std::string_view subtask) {
  return subtask == "longbook_choice_eng" || subtask == "code_debug";
}

// "The largest number of the list is" -> "the largest number"
std::string target_in(std::string_view input) {
  for (std::string_view line : split_at(input, '\n')) {
    take(line, line.find("The "));
    const size_t end = line.rfind(" of");
    if (end != std::string::npos && end > sizeof "The") return to_lower(line.substr(0, end));
  }
  throw InputError(R"(input does not say what to find, as in "The largest number of")");
}

// Finds a call such as func_12(-3).
std::string call_in(std::string_view input) {
  const auto skip_digits = [&] {
    return !take(input, input.find_first_not_of("0123456789")).empty();
  };
  while (contains(input, "func_")) {
    take(input, input.find("func_"));
    const std::string_view start = input;
    skip(input, "func_");
    if (!skip_digits() || !skip(input, "(")) continue;
    skip(input, "-");
    if (skip_digits() && skip(input, ")")) return {start.begin(), input.begin()};
  }
  throw InputError("input holds no call such as func_12(3)");
}

class InfiniteBench : public Benchmark {
 public:
  InfiniteBench()
      : Benchmark({"infinitebench",
                   {"passkey", "number_string", "kv_retrieval", "longbook_sum_eng",
                    "longbook_choice_eng", "longbook_qa_eng", "longbook_qa_chn",
                    "longdialogue_qa_eng", "math_find", "math_calc", "code_run", "code_debug"},
                   "xinrongzhang2022/InfiniteBench"}) {}

  TaskTraits traits() const override { return traits_with("accuracy", false); }

  TaskTraits subtask_traits(const std::string& subtask) const override {
    check_subtask(subtask);
    if (subtask == "longbook_qa_eng") return traits_with("qa_f1", false);
    if (subtask == "longbook_qa_chn") return traits_with("character_f1", false);
    if (subtask == "longbook_sum_eng") return traits_with("rouge_lsum", false);
    return traits();
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    check_subtask(sample.key.subtask);
    return infinitebench_score(sample.key.subtask, InfiniteBenchRules::kCurrent, prediction.text,
                               sample.answers);
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    const std::string& subtask = sample.key.subtask;
    if (!is_official() || (!is_choice(subtask) && subtask != "longdialogue_qa_eng")) return {};
    return {{"score_paper", infinitebench_score(subtask, InfiniteBenchRules::kPaper,
                                                prediction.text, sample.answers)}};
  }

 protected:
  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    const bool has_prompt = is_prepared(row);
    Sample sample = has_prompt ? prepared_prompt(row) : prompt(subtask, fields_of(row, subtask));
    sample.answers = row.texts("answer");
    if (!has_prompt && is_choice(subtask) && !sample.answers.empty()) {
      sample.answers = choice_labels(sample.answers, options_of(row));
      if (!is_official()) sample.answers = {sample.answers.back()};
    }
    return {std::move(sample)};
  }

 private:
  static Fields fields_of(const Row& row, const std::string& subtask) {
    const std::string input = row.text("input");
    Fields fields{{"context", row.text("context")}, {"input", input}};
    if (subtask == "math_find") fields["target"] = target_in(input);
    if (subtask == "code_run") {
      const std::string call = call_in(input);
      fields.insert({{"call", call}, {"function", call.substr(0, call.find('('))}});
    }
    if (is_choice(subtask)) fields.merge(lettered(options_of(row)));
    return fields;
  }
};

const RegisterTask<InfiniteBench> kInfiniteBench{
    "infinitebench",
    "InfiniteBench's 12 tests on books, code and numbers of about 100,000 tokens."};

}  // namespace
}  // namespace kvbench::tasks
