// LongBench v2 (Bai et al., arXiv 2412.15204).
#include <algorithm>
#include <array>

#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/benchmarks/benchmark.h"
#include "tasks/columns.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

constexpr std::array<std::string_view, 2> kGroupings{"difficulty", "length"};

// The offset at which each of the four letters is first given as the answer, or npos.
std::array<size_t, 4> places_of_letters(const std::string& reply, bool in_brackets) {
  std::array<size_t, 4> places{};
  std::ranges::transform(kChoiceLetters, places.begin(), [&](char letter) {
    return reply.find(in_brackets ? fmt::format("The correct answer is ({})", letter)
                                  : fmt::format("The correct answer is {}", letter));
  });
  return places;
}

size_t letter_index(std::string_view answer) {
  const size_t index = answer.size() == 1 ? kChoiceLetters.find(answer) : std::string::npos;
  if (index == std::string::npos) throw InputError("answer must be A, B, C or D");
  return index;
}

class LongBenchV2 : public Benchmark {
 public:
  LongBenchV2() : Benchmark({"longbench_v2", {"longbench_v2"}, "THUDM/LongBench-v2"}) {}

  TaskTraits traits() const override { return traits_with("accuracy", true); }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    const size_t right = letter_index(sample.answers.front());
    const std::string reply = replaced(prediction.text, "*", "");
    for (const bool in_brackets : {true, false}) {
      const std::array<size_t, 4> places = places_of_letters(reply, in_brackets);
      const size_t first = std::ranges::min(places);
      if (is_official() && first != std::string::npos) return percent_if(places[right] == first);
      if (places[right] != std::string::npos) return kPercent;
    }
    return 0;
  }

  // A sample's metrics name its groups, such as difficulty_hard, and each group gets a score.
  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    FurtherScores scores;
    for (const auto& [metric, value] : sample.metrics) {
      for (const std::string_view grouping : kGroupings) {
        if (std::string_view group = metric; skip(group, grouping) && group.starts_with('_')) {
          scores[fmt::format("score{}", group)] = score_answer(sample, prediction);
        }
      }
    }
    return scores;
  }

 protected:
  std::vector<std::string> patterns(const std::string& /*subtask*/) const override {
    std::vector<std::string> all = table_patterns("data");
    all.emplace_back("0shot/test*.parquet");
    return all;
  }

  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    Sample sample = is_prepared(row) ? prepared_prompt(row) : prompt(subtask, fields_of(row));
    sample.answers = {row.text("answer")};
    letter_index(sample.answers.front());
    for (const std::string_view grouping : kGroupings) {
      if (row.has(grouping)) sample.metrics[fmt::format("{}_{}", grouping, row.text(grouping))] = 1;
    }
    return {std::move(sample)};
  }

 private:
  Fields fields_of(const Row& row) const {
    Fields fields;
    for (const char* name :
         {"context", "question", "choice_A", "choice_B", "choice_C", "choice_D"}) {
      const std::string text = row.text(name);
      fields[name] = is_official() ? trim(text) : text;
    }
    return fields;
  }
};

const RegisterTask<LongBenchV2> kLongBenchV2{
    "longbench_v2", "LongBench v2's 503 multiple-choice questions on very long texts."};

}  // namespace
}  // namespace kvbench::tasks
