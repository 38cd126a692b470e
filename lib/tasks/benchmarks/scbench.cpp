// SCBench (Li et al., arXiv 2412.10319).
#include "tasks/scoring/scbench.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error_place.h"
#include "base/json.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/benchmarks/benchmark.h"
#include "tasks/turns.h"

namespace kvbench::tasks {
namespace {

constexpr std::string_view kScBenchPrefix = "scbench_";
constexpr size_t kScBenchTurns = 5;

// A mixed subtask has turns of two kinds, each with its own rule. Any other subtask has none.
Words kinds_of(std::string_view subtask) {
  if (subtask == "summary_with_needles") return {"summary", "passkey"};
  if (subtask == "repoqa_and_kv") return {"repoqa", "kv"};
  return {};
}

// The authors' files call kv scbench_kv.
std::string short_name(std::string_view name) {
  skip(name, kScBenchPrefix);
  return std::string(name);
}

// Prints a value as Python's str does, since that is how it enters the authors' prompts.
std::string as_python_prints(const Json& value) {
  if (!value.is_array()) return cell_text(value);
  Words items;
  for (const Json& item : value) {
    items.push_back(item.is_string() ? '\'' + cell_text(item) + '\'' : cell_text(item));
  }
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string printed_cell(const Row& row, std::string_view column) {
  const Json* cell = row.find(column);
  if (cell == nullptr) return row.text(column);
  return at_place(column, [&] { return as_python_prints(*cell); });
}

// "The largest number is" -> "What is the largest number?"
std::string as_question(std::string_view input) {
  for (std::string_view line : split_at(input, '\n')) {
    take(line, line.find("The "));
    const size_t end = line.rfind(" is");
    if (end == std::string::npos || end <= sizeof "The") continue;
    return fmt::format("What is {}?", to_lower(line.substr(0, end)));
  }
  throw InputError(R"(input does not say what to find, as in "The largest number is")");
}

// Visits the turns that are run, and puts a turn's place before the message of an InputError.
void for_each_turn(const Row& row, const auto& visit) {
  const Json turns = row.value("multi_turns");
  if (!turns.is_array() || turns.empty()) {
    throw InputError("multi_turns must be a list of objects, got {}", excerpt(turns));
  }
  for (size_t index = 0; index < std::min(turns.size(), kScBenchTurns); ++index) {
    at_place(fmt::format("multi_turns[{}]", index),
             [&] { visit(Row(turns[index], /*is_typed=*/true)); });
  }
}

std::string rule_of_turn(const Row& turn, const std::string& subtask) {
  const Words kinds = kinds_of(subtask);
  if (kinds.empty()) return subtask;
  std::string kind = short_name(turn.text("task"));
  if (std::ranges::count(kinds, kind) > 0) return kind;
  throw InputError("task must be {0}{1} or {0}{2}, got {3}", kScBenchPrefix, kinds[0], kinds[1],
                   excerpt(turn.text("task")));
}

class ScBench : public Benchmark {
 public:
  ScBench()
      : Benchmark(
            {.prompts = "scbench",
             .subtasks = {"kv", "prefix_suffix", "vt", "repoqa", "qa_eng", "qa_chn", "choice_eng",
                          "many_shot", "mf", "summary", "summary_with_needles", "repoqa_and_kv"},
             .hub_name = "microsoft/SCBench",
             .variants = {"official"}}) {}

  void declare(Params& params) override {
    Benchmark::declare(params);
    params.add("mode", mode_, Choices{"multi_turn", "multi_request"},
               "Whether a row is one dialogue, or separate questions on its context.");
  }

  TaskTraits traits() const override { return traits_with("accuracy", true); }

  TaskTraits subtask_traits(const std::string& subtask) const override {
    const std::string name = checked_name(subtask);
    if (name == "vt") return traits_with("string_match_all", true);
    if (name == "qa_chn") return traits_with("best_character_f1", true);
    if (name == "summary") return traits_with("rouge_lsum", true);
    if (name == "summary_with_needles") return traits_with("rouge_lsum_and_accuracy", true);
    // The authors' accuracy takes the first function that tree-sitter finds in any block.
    if (name.starts_with("repoqa")) return traits_with("first_block_accuracy", true);
    return traits();
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    return scbench_score(rule_of(sample), prediction.text, sample.answers, sample.classes);
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    const std::string rule = rule_of(sample);
    FurtherScores scores;
    if (const auto intended = scbench_intended_score(rule, prediction.text, sample.answers)) {
      scores["score_intended"] = *intended;
    }
    if (rule == "repoqa") {
      scores["score_similarity"] = function_similarity(prediction.text, sample.answers);
    }
    if (const Words kinds = kinds_of(short_name(sample.key.subtask)); !kinds.empty()) {
      scores["score_" + rule] = score_answer(sample, prediction);
      scores["weight_class"] = rule == kinds.front() ? 0 : 1;
    }
    return scores;
  }

 protected:
  std::vector<std::string> patterns(const std::string& subtask) const override {
    Words all = table_patterns(std::string(kScBenchPrefix) + subtask);
    std::ranges::move(table_patterns(subtask), std::back_inserter(all));
    return all;
  }

  // Gathers the functions from the whole file, so that a score does not depend on `samples`.
  void read_ahead(const SourceOptions& options) const override {
    functions_.clear();
    for (const std::string& subtask : options.subtasks) {
      if (!subtask.starts_with("repoqa")) continue;
      const auto gather = [&](const Row& row, const RowPlace& /*place*/) {
        if (!row.has("repo")) return true;
        Functions& all = functions_[{subtask, row.text("repo")}];
        for_each_turn(row, [&](const Row& turn) {
          if (!turn.has("name") || (turn.has("task") && short_name(turn.text("task")) == "kv"))
            return;
          std::pair function(turn.text("name"), turn.text("answer"));
          if (std::ranges::count(all, function) == 0) all.push_back(std::move(function));
        });
        return true;
      };
      for (const auto& file : source_files(options.source, patterns(subtask))) {
        TableFile(file, {.columns = {"context", "multi_turns"}}).scan(gather);
      }
    }
  }

  std::vector<Sample> read(const Row& row, const std::string& subtask) const override {
    const bool is_dialogue = mode_ == "multi_turn";
    std::vector<Fields> fields = fields_of_turns(row, subtask);
    const std::string context = printed_cell(row, row.first_of({"context", "input"}));
    std::vector<Sample> turns;
    for_each_turn(row, [&](const Row& cells) {
      const std::string rule = rule_of_turn(cells, subtask);
      const bool follows = is_dialogue && !turns.empty();
      Fields& own = fields[turns.size()];
      if (!follows) own["context"] = context;
      Sample turn = prompt(rule == subtask ? rule : subtask + '/' + rule, std::move(own));
      if (follows) turn.context.clear();
      if (follows && subtask == "summary") turn.answer_prefix = "This paper";
      if (rule != subtask) turn.metrics["kind_" + rule] = 1;
      if (is_dialogue) turn.gold_reply = printed_cell(cells, "answer");
      turn.answers = cells.texts("answer");
      if (turn.answers.empty() || std::ranges::count(turn.answers, "") > 0) {
        throw InputError("answer must not be empty");
      }
      if (rule == "choice_eng") turn.answers = choice_labels(turn.answers, options_of(cells));
      if (rule == "repoqa") add_functions({subtask, row.text("repo")}, cells.text("name"), turn);
      turns.push_back(std::move(turn));
    });
    if (!is_dialogue) return turns;
    turns.front().context += "\n\n";
    return {dialogue_of(std::move(turns))};
  }

 private:
  using Repository = std::pair<std::string, std::string>;              // a subtask and a repo
  using Functions = std::vector<std::pair<std::string, std::string>>;  // names and sources

  std::string checked_name(const std::string& subtask) const {
    std::string name = short_name(subtask);
    // The authors' predictions name the turns of a mixed subtask by their kind.
    if (name != "passkey") check_subtask(name);
    return name;
  }

  std::string rule_of(const Sample& sample) const {
    std::string name = checked_name(sample.key.subtask);
    const Words kinds = kinds_of(name);
    if (kinds.empty()) return name;
    for (const std::string& kind : kinds) {
      if (sample.metrics.contains("kind_" + kind)) return kind;
    }
    throw InputError("an answer of {0} needs a column task, with {1}{2} or {1}{3}", name,
                     kScBenchPrefix, kinds[0], kinds[1]);
  }

  std::vector<Fields> fields_of_turns(const Row& row, const std::string& subtask) const {
    std::vector<Fields> all;
    for_each_turn(row, [&](const Row& turn) {
      Fields& fields =
          all.emplace_back(subtask == "choice_eng" ? lettered(options_of(turn)) : Fields{});
      fields["input"] = turn.text("input");
      if (subtask == "mf") fields["ask"] = as_question(fields["input"]) + "\n\n";
    });
    if (subtask != "mf") return all;
    // As in the authors' script, the later turns of a dialogue all open with the last one's
    // question.
    const bool is_dialogue = mode_ == "multi_turn";
    const std::string first = all.front()["input"];
    for (Fields& fields : all) {
      fields["lead"] = is_dialogue ? as_question(first) : first;
      if (is_dialogue) fields["ask"] = &fields == &all.front() ? "" : all.back()["ask"];
    }
    return all;
  }

  // Every function of the asked name counts as right.
  void add_functions(const Repository& repository, const std::string& asked, Sample& turn) const {
    for (const auto& [name, source] : functions_.at(repository)) {
      turn.classes.push_back(source);
      if (name == asked && source != turn.answers.front()) turn.answers.push_back(source);
    }
  }

  std::string mode_ = "multi_turn";
  mutable std::map<Repository, Functions> functions_;
};

const RegisterTask<ScBench> kScBench{
    "scbench", "SCBench's 12 tests that ask several questions of one long context."};

}  // namespace
}  // namespace kvbench::tasks
