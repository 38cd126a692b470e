// LooGLE (Li et al., arXiv 2311.04939).
#include <optional>

#include "base/json.h"
#include "base/table/literal.h"
#include "tasks/benchmarks/benchmark.h"
#include "tasks/columns.h"
#include "tasks/scoring/overlap.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

constexpr std::string_view kCloze = "shortdep_cloze";
constexpr std::string_view kSummary = "longdep_summarization";

std::optional<Json> dict_in(std::string_view text) {
  try {
    Json value = parse_literal(text);
    if (value.is_object()) return value;
  } catch (const InputError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

Json masks_of(const Sample& sample) {
  const std::optional<Json> masks = dict_in(sample.answers.front());
  if (masks && !masks->empty()) return *masks;
  throw InputError("the answer of a cloze must map masks to entities, got {}",
                   excerpt(sample.answers.front()));
}

struct ClozeCounts {
  double masks = 0;
  double exact = 0;
  double partial = 0;
  bool is_dict = false;
};

ClozeCounts count_cloze(const Sample& sample, std::string_view prediction) {
  const Json masks = masks_of(sample);
  const std::optional<Json> given = dict_in(prediction);
  ClozeCounts counts{.masks = static_cast<double>(masks.size()), .is_dict = given.has_value()};
  bool has_only_texts = true;
  for (const auto& [mask, entity] : masks.items()) {
    if (!given || !given->contains(mask)) continue;
    const Json& value = given->at(mask);
    has_only_texts &= value.is_string() && entity.is_string();
    if (value == entity) ++counts.exact;
    if (f1(words_of(call_text(value)), words_of(call_text(entity))) > 0) ++counts.partial;
  }
  if (!has_only_texts) counts.partial = 0;
  return counts;
}

std::string answer_text(const Json& answer) {
  return answer.is_structured() ? dump_json(answer) : call_text(answer);
}

class Loogle : public Benchmark {
 public:
  Loogle()
      : Benchmark({"loogle",
                   {"shortdep_qa", "longdep_qa", std::string(kSummary), std::string(kCloze)},
                   "bigainlco/LooGLE",
                   "simonjegou/loogle"}) {}

  TaskTraits traits() const override { return with_metric("rouge_l_recall"); }

  TaskTraits subtask_traits(const std::string& subtask) const override {
    check_subtask(subtask);
    return subtask == kCloze ? with_metric("cloze_exact_match") : traits();
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    check_subtask(sample.key.subtask);
    if (sample.key.subtask != kCloze) {
      return kPercent * package_rouge(prediction.text, sample.answers.front()).l.recall;
    }
    const ClozeCounts counts = count_cloze(sample, prediction.text);
    return kPercent * counts.exact / counts.masks;
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    if (sample.key.subtask == kCloze) {
      const ClozeCounts counts = count_cloze(sample, prediction.text);
      return {{"weight", counts.is_dict || is_official() ? counts.masks : 1},
              {"score_partial_match", kPercent * counts.partial / counts.masks},
              {"weight_partial_match", counts.masks}};
    }
    const std::string& answer = sample.answers.front();
    const Rouge overlap = package_rouge(prediction.text, answer);
    return {{"score_bleu1", kPercent * bleu(prediction.text, answer, 1)},
            {"score_bleu4", kPercent * bleu(prediction.text, answer, 4)},
            {"score_rouge-1", kPercent * overlap.one.recall},
            {"score_rouge-2", kPercent * overlap.two.recall}};
  }

 protected:
  std::vector<std::string> patterns(const std::string& subtask) const override {
    std::vector<std::string> all = table_patterns(subtask);
    if (subtask != kSummary) return all;
    for (std::string& pattern : table_patterns("summarization")) all.push_back(std::move(pattern));
    return all;
  }

  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    std::vector<Sample> samples;
    if (is_prepared(row)) {
      samples.emplace_back(prepared_prompt(row)).answers = {answer_in(row, "answer")};
    } else if (subtask == kSummary) {
      samples.push_back(ask(row, subtask, "", answer_in(row, row.first_of({"answer", "output"}))));
    } else if (row.has_column("qa_pairs")) {
      const Json pairs = row.value("qa_pairs");
      if (call_text(pairs) == "none") return {};
      if (!pairs.is_array()) throw InputError("qa_pairs must be a list, got {}", excerpt(pairs));
      for (const Json& cells : pairs) {
        const Row pair(cells, /*is_typed=*/true);
        samples.push_back(ask(row, subtask, pair.text("Q"), answer_in(pair, "A")));
      }
    } else {
      samples.push_back(ask(row, subtask, row.text("question"), answer_in(row, "answer")));
    }
    if (subtask == kCloze) std::ranges::for_each(samples, masks_of);
    return samples;
  }

 private:
  static std::string answer_in(const Row& row, std::string_view column) {
    const Json* cell = row.find(column);
    return cell == nullptr ? row.text(column) : answer_text(*cell);
  }

  Sample ask(const Row& row, const std::string& subtask, const std::string& question,
             std::string answer) const {
    Sample sample = prompt(subtask, {{"context", row.text(row.first_of({"context", "input"}))},
                                     {"question", question}});
    sample.answers = {std::move(answer)};
    return sample;
  }

  TaskTraits with_metric(const char* metric) const {
    TaskTraits traits = traits_with(metric, false);
    traits.single_answer = true;
    return traits;
  }
};

const RegisterTask<Loogle> kLoogle{
    "loogle", "LooGLE's questions, clozes and summaries, with many questions on each document."};

}  // namespace
}  // namespace kvbench::tasks
