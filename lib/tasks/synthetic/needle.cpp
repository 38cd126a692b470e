#include <utility>

#include "base/io/files.h"
#include "base/utf8.h"
#include "tasks/columns.h"
#include "tasks/ruler/generator.h"
#include "tasks/scoring/metrics.h"
#include "tasks/scoring/overlap.h"
#include "tasks/scoring/words.h"
#include "tasks/source.h"
#include "tasks/synthetic/haystack.h"

namespace kvbench::tasks {
namespace {

constexpr const char* kKvpressEssays = "alessiodevoto/paul_graham_essays";

// Draws a key and its number, in the wording of RULER's niah_single_2.
Needle draw_needle(Random random) {
  const ruler::Recipe& recipe = ruler::find_recipe("niah_single_2");
  const std::string key = ruler::draw_of_kind(random, "words");
  const std::string value = ruler::draw_of_kind(random, "numbers");
  const auto fill = [&](const char* name, const char* kind) {
    return ruler::fill(recipe.text(name), fmt::arg("type_needle_v", kind), fmt::arg("key", key),
                       fmt::arg("query", key), fmt::arg("value", value), fmt::arg("context", ""));
  };
  Sample frame;
  ruler::split_prompt(
      fill("template_singular", "number") + fill("answer_prefix_singular", "number"), recipe,
      frame);
  frame.context.pop_back();
  return {.opening = frame.context,
          .closing = "\n",
          .text = fill("needle", "numbers"),
          .question = frame.question,
          .answer_prefix = frame.answer_prefix,
          .answer = value,
          .max_new_tokens = recipe.count("tokens_to_generate")};
}

// A text file is only a haystack. The first row of a table also has the needle and the question.
Haystack read_haystack(const std::string& source) {
  Haystack haystack{.task = "needle", .draw = draw_needle};
  if (source == kGenerated) return haystack;
  const std::vector<std::filesystem::path> files = source_files(source, table_patterns("test*"));
  if (files.empty()) throw InputError("{}: there is no table such as test.jsonl", source);
  if (to_lower(files.front().extension().string()) == ".txt") {
    haystack.text = read_text(files.front());
  } else {
    const TableFile table(files.front(), {.columns = {"context", "needle", "question"}});
    table.scan([&](const Row& row, const RowPlace& /*place*/) {
      Sample given = prepared_prompt(row);
      Needle needle{.closing = "\n",
                    .text = row.text("needle"),
                    .question = row.text("question"),
                    .answer_prefix = given.answer_prefix,
                    .answer = std::string(trim(row.text(row.has("answer") ? "answer" : "needle"))),
                    .max_new_tokens = given.max_new_tokens};
      if (trim(needle.text).empty()) throw InputError("needle must not be blank");
      haystack.text = std::move(given.context);
      haystack.draw = [needle](Random /*random*/) { return needle; };
      return false;
    });
  }
  if (trim(haystack.text).empty()) throw InputError("{}: there is no text", files.front().string());
  return haystack;
}

Needle in_kvpress_frame(Needle needle) {
  needle.opening = "This is a very long story book: <book> ";
  needle.closing = " </book>.";
  needle.answer = trim(needle.text);
  return needle;
}

// kvpress passes the needle as the prediction, so precision is the share of it that was recovered.
Rouge needle_rouge(const Sample& sample, const Prediction& prediction) {
  return package_rouge(trim(sample.answers.front()), trim(prediction.text));
}

class NeedleGrid : public Task {
 public:
  void declare(Params& params) override {
    grid_.declare(params);
    params.add("source", source_, Choices{},
               fmt::format("generated, a .txt haystack, or a table with a needle by path or hub "
                           "name. By default generated, or for kvpress {}.",
                           kKvpressEssays));
    declare_variant(params, variant_, "Whose prompt, placement of the needle and scorer.");
  }

  void prepare(const std::filesystem::path& folder) override {
    grid_.check();
    if (!source_ || *source_ == kGenerated) return;
    source_ = resolve_source(folder, *source_);
    if (!is_on_hub(*source_)) read_haystack(*source_);
  }

  TaskTraits traits() const override {
    return {.variant = variant_,
            .metric = is_official() ? "string_match_all" : "rouge",
            .truncation = is_official() ? "error" : "end",
            .subtasks = {"needle"},
            .single_answer = true};
  }

  std::unique_ptr<Samples> samples(const TaskSetting& setting) const override {
    Haystack haystack =
        read_haystack(source_.value_or(std::string(is_official() ? kGenerated : kKvpressEssays)));
    if (!is_official()) {
      haystack.placement = Placement::kToken;
      haystack.draw = [draw = haystack.draw](Random one) { return in_kvpress_frame(draw(one)); };
    }
    return haystack_samples(grid_, std::move(haystack), setting);
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    if (is_official()) return string_match_all(prediction.text, sample.answers);
    return kPercent * needle_rouge(sample, prediction).l.f;
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    if (is_official()) return {};
    const Rouge all = needle_rouge(sample, prediction);
    FurtherScores scores;
    for (const auto& [name, one] : {std::pair{'1', all.one}, {'2', all.two}, {'l', all.l}}) {
      scores[fmt::format("score_rouge-{}_p", name)] = kPercent * one.precision;
      scores[fmt::format("score_rouge-{}_r", name)] = kPercent * one.recall;
      scores[fmt::format("score_rouge-{}_f", name)] = kPercent * one.f;
    }
    return scores;
  }

 private:
  bool is_official() const { return variant_ == "official"; }

  HaystackGrid grid_;
  std::optional<std::string> source_;
  std::string variant_ = "official";
};

const RegisterTask<NeedleGrid> kNeedleGrid{
    "needle", "A needle in a haystack, on a grid of lengths and depths."};

}  // namespace
}  // namespace kvbench::tasks
