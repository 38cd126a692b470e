// LongBench and LongBench-E (Bai et al., arXiv 2308.14508).
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/benchmarks/benchmark.h"
#include "tasks/columns.h"
#include "tasks/scoring/blocks.h"
#include "tasks/scoring/chinese.h"
#include "tasks/scoring/metrics.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

enum class Kind : uint8_t { kChat, kFewShot, kCode };  // only kChat uses the template

struct Subtask {
  std::string_view name;
  std::string_view metric;
  bool is_in_e = false;
  Kind kind = Kind::kChat;
};

constexpr std::array<Subtask, 21> kSubtasks{{
    {"narrativeqa", "qa_f1"},
    {"qasper", "qa_f1", true},
    {"multifieldqa_en", "qa_f1", true},
    {"multifieldqa_zh", "qa_f1_zh"},
    {"hotpotqa", "qa_f1", true},
    {"2wikimqa", "qa_f1", true},
    {"musique", "qa_f1"},
    {"dureader", "rouge_zh"},
    {"gov_report", "rouge", true},
    {"qmsum", "rouge"},
    {"multi_news", "rouge", true},
    {"vcsum", "rouge_zh"},
    {"trec", "classification", true, Kind::kFewShot},
    {"triviaqa", "qa_f1", true, Kind::kFewShot},
    {"samsum", "rouge", true, Kind::kFewShot},
    {"lsht", "classification", false, Kind::kFewShot},
    {"passage_count", "count", true},
    {"passage_retrieval_en", "retrieval", true},
    {"passage_retrieval_zh", "retrieval"},
    {"lcc", "code_sim", true, Kind::kCode},
    {"repobench-p", "code_sim", true, Kind::kCode},
}};

std::vector<std::string> subtask_names(bool only_e) {
  std::vector<std::string> names;
  for (const Subtask& subtask : kSubtasks) {
    if (subtask.is_in_e || !only_e) names.emplace_back(subtask.name);
  }
  return names;
}

double share_of_numbers(std::string_view prediction, const std::string& number) {
  const Words numbers = digit_runs(prediction, Digits::kAnyScript);
  return numbers.empty() ? 0 : kPercent * std::ranges::count(numbers, number) / std::ssize(numbers);
}

double classification(std::string_view prediction, const std::string& answer, Words found) {
  std::erase_if(found, [&](const std::string& name) { return !contains(prediction, name); });
  // LongBench removes from the list while it iterates, and so skips the next class. So does this.
  for (size_t at = 0; at < found.size(); ++at) {
    if (found[at] == answer || !contains(answer, found[at])) continue;
    found.erase(std::ranges::find(found, found[at]));
  }
  return std::ranges::count(found, answer) > 0 ? kPercent / std::ssize(found) : 0;
}

std::string spaced_words(std::string_view text) {
  return fmt::format("{}", fmt::join(segment(text), " "));
}

double score_against(const std::string& answer, std::string_view prediction,
                     std::string_view metric, const Words& classes) {
  if (metric == "classification") return classification(prediction, answer, classes);
  if (metric == "count") return share_of_numbers(prediction, answer);
  if (metric == "retrieval") {
    const Words numbers = digit_runs(answer, Digits::kAnyScript);
    return numbers.empty() ? 0 : share_of_numbers(prediction, numbers.front());
  }
  if (metric == "qa_f1_zh") {
    return kPercent * f1(normal_chinese(segment(prediction)), normal_chinese(segment(answer)));
  }
  if (metric == "rouge_zh") return rouge(spaced_words(prediction), Words{spaced_words(answer)});
  return find_metric(metric)(prediction, {&answer, 1});
}

std::string_view without_leading_whitespace(std::string_view text) {
  const std::string_view middle = trim(text);
  return middle.empty() ? middle : text.substr(middle.data() - text.data());
}

class LongBench : public Benchmark {
 public:
  explicit LongBench(bool is_e = false)
      : Benchmark({"longbench", subtask_names(is_e), "THUDM/LongBench"}), is_e_(is_e) {}

  TaskTraits traits() const override { return traits_with("longbench", true); }

  TaskTraits subtask_traits(const std::string& name) const override {
    const Subtask& subtask = find(name);
    std::string metric(subtask.metric);
    if (metric.ends_with("_zh") && !has_segmenter()) metric += "_characters";
    return traits_with(metric, subtask.kind == Kind::kChat);
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    const Subtask& subtask = find(sample.key.subtask);
    if (subtask.metric == "classification" && sample.classes.empty()) {
      throw InputError("{} cannot be scored without all_classes", subtask.name);
    }
    const std::string_view text = scored_part(subtask, prediction.text);
    return best_of(sample.answers, [&](const std::string& answer) {
      return score_against(answer, text, subtask.metric, sample.classes);
    });
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    FurtherScores scores;
    if (const Subtask& subtask = find(sample.key.subtask); subtask.kind == Kind::kCode) {
      const std::string_view code = first_line_of_code(scored_part(subtask, prediction.text));
      scores["score_levenshtein"] = best_of(sample.answers, [&](const std::string& answer) {
        return levenshtein_ratio(code, answer);
      });
    }
    if (!is_e_ || !sample.metrics.contains("length")) return scores;
    const double length = sample.metrics.at("length");
    const char* bucket = length < 4000 ? "score_0-4k" : length < 8000 ? "score_4-8k" : "score_8k+";
    scores[bucket] = score_answer(sample, prediction);
    return scores;
  }

 protected:
  std::vector<std::string> patterns(const std::string& subtask) const override {
    return table_patterns(is_e_ ? subtask + "_e" : subtask);
  }

  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    Sample sample =
        is_prepared(row)
            ? prepared_prompt(row)
            : prompt(subtask, {{"context", row.text("context")}, {"input", row.text("input")}});
    sample.answers = row.texts("answers");
    if (find(subtask).metric == "classification") {
      sample.classes = row.texts("all_classes");
      if (sample.classes.empty()) throw InputError("all_classes must not be empty");
    }
    if (is_e_ || row.has("length")) sample.metrics["length"] = row.number("length");
    if (is_official() && subtask == "samsum") {
      sample.stop = {"\n"};
      sample.forbids_empty_answer = true;
    }
    return {std::move(sample)};
  }

 private:
  std::string_view scored_part(const Subtask& subtask, std::string_view text) const {
    if (!is_official() && !is_e_) text = without_leading_whitespace(text);
    if (subtask.kind != Kind::kFewShot) return text;
    skip_any(text, "\n");
    return text.substr(0, text.find('\n'));
  }

  const Subtask& find(const std::string& name) const {
    check_subtask(name);
    return *std::ranges::find(kSubtasks, name, &Subtask::name);
  }

  bool is_e_;
};

struct LongBenchE : LongBench {
  LongBenchE() : LongBench(/*is_e=*/true) {}
};

const RegisterTask<LongBench> kLongBench{
    "longbench", "LongBench's 21 sets of questions, summaries and code, in English and Chinese."};
const RegisterTask<LongBenchE> kLongBenchEE{
    "longbench_e", "13 of LongBench's sets with evenly spread lengths, also scored by length."};

}  // namespace
}  // namespace kvbench::tasks
