// Changes one setting at a time, and holds resume, pooling, compare and merge to what it changed.
#include <doctest/doctest.h>

#include <set>

#include "base/json.h"
#include "base/random.h"
#include "base/scan.h"
#include "results/analysis/compare.h"
#include "results/analysis/summary.h"
#include "results/folder/merge.h"
#include "results/folder/record_index.h"
#include "results/folder/results_file.h"
#include "results/import/combine.h"
#include "results/record/record_reader.h"
#include "run/config/config_file.h"
#include "run/sweep/runner.h"
#include "support/model_files.h"
#include "support/scratch.h"
#include "tasks/rows.h"

namespace kvbench::run {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;
constexpr uint64_t kSeed = 16;

enum class Effect : uint8_t {
  kNothing,  // every answer and score stays, so no command may object
  kLines,    // other lines are asked for, and those that both configs ask for stay
  kAnswers,  // answers or scores may change, so every command must name the change
};
using enum Effect;

struct Change {
  Effect effect;
  Texts values;       // one is drawn
  std::string named;  // what messages must hold; by default the key's last part
  Texts given{};      // settings of both runs, without which the key has no effect
};

// A key of a task is looked up as TASK.KEY, and then as tasks.KEY.
const std::map<std::string, Change> kKeys{
    {"$schema", {kNothing, {"elsewhere.json"}}},
    {"model", {kAnswers, {"tiny_spm.pt"}}},
    {"model_revision", {kNothing, {"v2"}}},  // of a bundle. On the hub it gives another model
    {"output", {kNothing, {"elsewhere"}}},
    {"presses.name", {kLines, {"keydiff", "knorm"}, "cells"}},
    {"presses.label", {kNothing, {"Mine"}}},
    {"presses.compression_ratios", {kLines, {"0.25", "0.75"}, "cells"}},
    {"presses.token_budgets", {kLines, {"8", "16"}, "cells"}},
    {"presses.byte_budgets", {kLines, {"0.5", "2KiB"}, "cells"}},
    {"byte_budgets", {kLines, {"0.5", "2KiB"}, "cells"}},
    {"compression_ratios", {kLines, {"0.25", "[0.5, 0.75]"}, "cells"}},
    {"token_budgets", {kLines, {"8", "16"}, "cells"}},
    {"protocol", {kLines, {"question_visible", "whole_prompt"}}},
    {"max_context_length", {kAnswers, {"20", "24"}, "", {"truncation=end"}}},
    {"truncation", {kAnswers, {"middle"}, "", {"truncation=end", "max_context_length=24"}}},
    {"chat_template", {kAnswers, {"false", "raw"}}},
    {"system", {kAnswers, {"Be brief.", "Be kind."}}},
    {"history", {kAnswers, {"own", "none"}, "", {"tasks.0.path=data/dialogues.jsonl"}}},
    {"recompress", {kAnswers, {"true"}, "", {"tasks.0.path=data/dialogues.jsonl"}}},
    {"thinking", {kAnswers, {"true"}, "", {"model=tiny_qwen3.pt"}}},
    {"seed", {kAnswers, {"1", "2"}}},
    {"sampling.temperature", {kAnswers, {"0.5", "1"}}},
    {"sampling.top_p", {kAnswers, {"0.5", "0.9"}, "", {"sampling.temperature=1"}}},
    {"sampling.top_k", {kAnswers, {"2", "5"}, "", {"sampling.temperature=1"}}},
    {"sampling.repeats",
     {kLines, {"1", "3"}, "", {R"(sampling={"temperature": 1, "repeats": 2})"}}},
    {"precision", {kLines, {"5", "20"}}},
    {"diagnostics", {kLines, {"kl", "attention_loss"}}},
    {"device", {kNothing, {"auto"}}},
    {"dtype", {kAnswers, {"bfloat16"}}},
    {"threads", {kNothing, {"2"}}},
    {"engine.gpu_kernels", {kNothing, {"aten"}}},
    {"engine.share", {kNothing, {"false"}}},
    {"engine.prefill_chunk", {kNothing, {"7", "16"}}},
    {"engine.memory_limit", {kNothing, {"1MiB", "1GiB"}}},

    {"tasks.max_new_tokens", {kAnswers, {"2", "4"}}},
    {"tasks.stop", {kAnswers, {"e", "t"}}},
    {"tasks.ignore_eos", {kAnswers, {"true"}}},
    {"tasks.variant", {kAnswers, {"kvpress"}}},
    {"tasks.samples", {kLines, {"1"}}},
    {"tasks.source", {kAnswers, {"other"}, "prompt"}},
    {"tasks.context_lengths", {kLines, {"400", "416"}}},
    {"tasks.depths", {kLines, {"25", "75"}}},
    {"jsonl.path", {kAnswers, {"other/rows.jsonl"}, "context"}},
    {"jsonl.columns",
     {kAnswers, {R"({"question": "input"})"}, "", {"tasks.0.path=wide/rows.jsonl"}}},
    {"jsonl.metric", {kAnswers, {"qa_f1", "exact_match"}}},
    {"infinitebench.subtasks", {kLines, {"number_string"}}},
    {"longbench.subtasks", {kLines, {"hotpotqa"}}},
    {"longbench_e.subtasks", {kLines, {"hotpotqa"}}},
    {"loogle.subtasks", {kLines, {"longdep_qa"}}},
    {"math500.variant", {kAnswers, {"official"}}},
    {"aime25.variant", {kAnswers, {"official"}}},
    {"aime24.variant", {kNothing, {"official"}}},
    {"gpqa.variant", {kNothing, {"official"}}},
    {"gsm8k.variant", {kNothing, {"official"}}},
    {"gsm8k.shots", {kAnswers, {"0"}}},
    {"aime24.source", {kAnswers, {"other/sums.jsonl"}, "context"}},
    {"gpqa.source", {kAnswers, {"other/sums.jsonl"}, "context"}},
    {"gsm8k.source", {kAnswers, {"other/sums.jsonl"}, "context"}},
    {"chat.context_lengths", {kLines, {"800"}}},
    {"scbench.variant", {kNothing, {"official"}}},
    {"scbench.subtasks", {kLines, {"vt"}}},
    {"scbench.mode", {kAnswers, {"multi_request"}}},
    {"needle.source", {kAnswers, {"other/text.txt"}, "prompt"}},
    {"passkey.digits", {kAnswers, {"3", "7"}}},
    {"perplexity.text", {kLines, {"thoreau_walden", "mill_on_liberty"}}},
    {"perplexity.path", {kAnswers, {"other/text.txt"}, "prompt", {"tasks.0.path=data/text.txt"}}},
    {"perplexity.continuation", {kAnswers, {"5", "6"}}},
    {"perplexity.offset", {kAnswers, {"500", "600"}}},
    {"perplexity.stride", {kAnswers, {"9", "11"}}},
    {"ruler.variant", {kAnswers, {"official"}}},
    {"ruler.subtasks", {kLines, {"niah_single_2"}}},
    {"ruler.source",
     {kAnswers,
      {"other/niah_single_1.jsonl"},
      "prompt",
      {"tasks.0.source=data/niah_single_1.jsonl"}}},
};

// Each changes one row of the task jsonl, but for all_classes, which LongBench has.
const std::map<std::string, Change> kColumns{
    {"context", {kAnswers, {R"("Another text, of some more words.")"}}},
    {"question", {kAnswers, {R"(" Why?")", R"(" Who?")"}}},
    {"answer_prefix", {kAnswers, {R"("It is")"}}},
    {"answer", {kAnswers, {R"(["e"])", R"(["x", "y"])"}, "gold answers"}},
    {"max_new_tokens", {kAnswers, {"2", "4"}}},
    {"task", {kLines, {R"("apart")"}}},
    {"evidence", {kAnswers, {R"(["Row"])"}}},
    {"sample_id", {kLines, {R"("renamed")"}}},
    {"context_length", {kLines, {"64", "128"}}},
    {"stop", {kAnswers, {R"(["e"])"}}},
    {"ignore_eos", {kAnswers, {"true"}}},
    {"metrics", {kAnswers, {R"({"depth": 50})"}}},
    {"system", {kAnswers, {R"("Be brief.")"}}},
    {"protected", {kAnswers, {R"(["Row"])"}}},
    // A row that has a question is no dialogue.
    {"turns", {kNothing, {"2"}}},
    {"messages", {kNothing, {"2"}}},
    {"all_classes", {kAnswers, {R"(["a", "b", "c"])"}, "classes"}},
};

// The least that makes each task quick, and lets it run without a network.
const Json kTasks = Json::parse(R"({
  "aime24": {"source": "data/sums.jsonl", "max_new_tokens": 3},
  "aime25": {"source": "data", "variant": "kvpress", "max_new_tokens": 3},
  "chat": {"context_lengths": 768, "samples": 2, "max_new_tokens": 3},
  "gpqa": {"source": "data/sums.jsonl", "samples": 5, "max_new_tokens": 3},
  "gsm8k": {"source": "data/sums.jsonl", "max_new_tokens": 3},
  "infinitebench": {"source": "data", "subtasks": "passkey", "max_new_tokens": 3},
  "jsonl": {"path": "data/rows.jsonl"},
  "longbench": {"source": "data", "subtasks": "trec", "max_new_tokens": 3},
  "longbench_e": {"source": "data", "subtasks": "trec", "max_new_tokens": 3},
  "longbench_v2": {"source": "data", "max_new_tokens": 3},
  "loogle": {"source": "data", "subtasks": "shortdep_qa", "max_new_tokens": 3},
  "math500": {"source": "data", "variant": "kvpress", "max_new_tokens": 3},
  "needle": {"source": "data/text.txt", "context_lengths": 384, "depths": 50, "samples": 2, "max_new_tokens": 3},
  "passkey": {"context_lengths": 384, "depths": 50, "samples": 2, "max_new_tokens": 3},
  "perplexity": {"context_lengths": 64, "continuation": 4, "samples": 2},
  "ruler": {"subtasks": "niah_single_1", "context_lengths": 384, "samples": 2, "max_new_tokens": 3},
  "scbench": {"source": "data", "subtasks": "kv", "max_new_tokens": 3}
})");

// The keys below a part of the schema, apart from the tasks.
void add_keys(const Json& schema, const std::string& path, std::set<std::string>& keys) {
  for (const Json& form : schema.value("anyOf", Json::array())) add_keys(form, path, keys);
  const Json properties = schema.value("properties", Json::object());
  for (const auto& [name, inner] : properties.items()) {
    if (name == "tasks") continue;
    std::set<std::string> below;
    add_keys(inner, path + name + '.', below);
    if (below.empty()) below.insert(path + name);
    keys.merge(below);
  }
}

std::string prose(Random& random, int words) {
  const Texts vocabulary{"the",   "key",   "door",  "red", "blue",
                         "house", "river", "stone", "old", "was."};
  std::string text;
  for (int word = 0; word < words; ++word)
    text += ' ' + vocabulary[random.below(std::ssize(vocabulary))];
  return text;
}

// Rows with the columns of every benchmark, or else with only those of the task jsonl.
Json make_rows(Random& random, bool for_benchmarks) {
  Json rows = Json::array();
  for (int index = 0; index < 3; ++index) {
    const std::string context = "Row" + prose(random, 30);
    Json row{{"context", context},
             {"question", " Which?"},
             {"answer", Texts{"a", "e", "o", "t"}},
             {"max_new_tokens", 3}};
    if (for_benchmarks) {
      row.update({{"answer", "A"},
                  {"answers", Texts{"a"}},
                  {"all_classes", Texts{"a", "b"}},
                  {"input", " What?"},
                  {"problem", context},
                  {"length", 30},
                  {"choice_A", "a"},
                  {"choice_B", "b"},
                  {"choice_C", "c"},
                  {"choice_D", "d"}});
    }
    rows.push_back(row);
  }
  return rows;
}

// Rows for gsm8k, aime24, gpqa and scbench.
Json make_problems(Random& random) {
  Json rows = Json::array();
  for (int index = 0; index < 2; ++index) {
    const Json turn{{"input", " What?"}, {"answer", "e"}};
    rows.push_back({{"question", prose(random, 10)},
                    {"answer", 7},
                    {"correct_answer", "a"},
                    {"incorrect_answer_1", "b"},
                    {"incorrect_answer_2", "c"},
                    {"incorrect_answer_3", "d"},
                    {"context", prose(random, 30)},
                    {"multi_turns", Json::array({turn})}});
  }
  return rows;
}

// The last line of each answer.
using Answers = std::map<uint64_t, results::Record>;

Answers answers_in(const fs::path& folder) {
  Answers answers;
  results::read_records(folder / results::kPredictionsFile, [&](const results::Record& line,
                                                                results::LinePlace /*place*/) {
    answers[results::answer_key(line.cell, line.sample_id, line.repeat)] = line;
  });
  return answers;
}

Json scores_of(const results::Study& study) {
  Json scores;
  for (const results::CellResults& cell : study.cells) {
    scores.push_back({results::cell_key(cell.info), cell.scored.size(),
                      std::round(results::mean_of(cell, results::kScore).value_or(-1))});
  }
  return scores;
}

// One task's study before a change, whole and as the first of two shards.
class Experiment {
 public:
  Experiment(const std::string& task, const Texts& given) : random_(kSeed), task_(task) {
    for (const char* folder : {"data", "other", "wide"}) {
      const Json wide = make_rows(random_, /*for_benchmarks=*/true);
      write_rows(fmt::format("{}/rows.jsonl", folder),
                 folder == std::string("wide") ? wide : make_rows(random_, false));
      for (const char* name :
           {"passkey", "number_string", "trec", "hotpotqa", "trec_e", "hotpotqa_e", "shortdep_qa",
            "longdep_qa", "test", "data", "niah_single_1"}) {
        write_rows(fmt::format("{}/{}.jsonl", folder, name), wide);
      }
      scratch_.write(fmt::format("{}/text.txt", folder), prose(random_, 1000));
    }
    for (Random random(kSeed); const char* folder : {"data", "other"}) {
      const Json problems = make_problems(random);
      for (const char* name : {"sums", "scbench_kv", "scbench_vt"}) {
        write_rows(fmt::format("{}/{}.jsonl", folder, name), problems);
      }
    }
    const Json turn{{"question", " Which?"}, {"answer", "e"}, {"max_new_tokens", 3}};
    write_rows("data/dialogues.jsonl",
               Json::array({{{"context", "A red door."}, {"turns", Json::array({turn, turn})}},
                            {{"context", "An old key."}, {"turns", Json::array({turn, turn})}}}));
    for (const char* model : {"tiny.pt", "tiny_spm.pt", "tiny_qwen3.pt"})
      fs::create_symlink(test_model_file(model), place(model));
    document_ =
        Json::parse(R"({"model": "tiny.pt", "dtype": "float32", "device": "cpu", "threads": 1,
                                "presses": [{"name": "streaming_llm"}], "compression_ratios": 0.5})");
    REQUIRE_MESSAGE(kTasks.contains(task), "add a small study of this task to kTasks");
    document_["tasks"][0] = kTasks[task];
    document_["tasks"][0]["name"] = task;
    for (const std::string& setting : given) apply_setting(setting, document_);
    run(document_, "before");
    run(document_, "first", results::Shard{0, 2});
  }

  void change_key(const std::string& key, const Change& change) {
    Json changed = document_;
    apply_setting(key + '=' + draw(change), changed);
    check(changed, change, key.substr(key.rfind('.') + 1));
  }

  void change_column(const std::string& column, const Change& change) {
    const fs::path file = place(task_ == "jsonl" ? "data/rows.jsonl" : "data/trec.jsonl");
    const std::string original = read_bytes(file);
    Json rows = Json::array();
    LineReader reader(file);
    for (std::string line; reader.next(line);) rows.push_back(Json::parse(line));
    rows[random_.below(std::ssize(rows))][column] = Json::parse(draw(change));
    write_rows(file.string(), rows);
    check(document_, change, column);
    write_atomically(file, original);
  }

 private:
  [[nodiscard]] fs::path place(std::string_view name) const { return scratch_.path() / name; }
  std::string draw(const Change& change) {
    return change.values[random_.below(std::ssize(change.values))];
  }

  void write_rows(const std::string& name, const Json& rows) const {
    std::string text;
    for (const Json& row : rows) text += dump_json(row) + '\n';
    scratch_.write(name, text);
  }

  results::Study run(const Json& document, std::string_view output,
                     std::optional<results::Shard> shard = {}) const {
    Config config = parse_config(document, place("study.json"));
    config.output = place(output);
    RunResult result = run_study(config, {.shard = shard, .note = [](std::string_view) {}});
    REQUIRE(result.errors == 0);
    return std::move(result.study);
  }

  void check(const Json& changed, const Change& change, const std::string& key) const {
    for (const char* folder : {"after", "second", "resumed", "merged"})
      fs::remove_all(place(folder));
    const results::Study after = run(changed, "after");
    run(changed, "second", results::Shard{1, 2});
    fs::copy(place("before"), place("resumed"));

    results::Study resumed;
    const std::string of_resume = scratch_.error_in([&] { resumed = run(changed, "resumed"); });
    const std::string of_merge = scratch_.error_in(
        [&] { results::merge_shards({place("first"), place("second")}, place("merged"), false); });
    const results::Study before = results::read_results(place("before"));
    const results::Study pooled = results::combine({before, after});
    Texts of_pooling = pooled.warnings;
    std::erase_if(of_pooling,
                  [](const std::string& text) { return !contains(text, "separate runs"); });
    if (pooled.cells.front().info.model != pooled.cells.back().info.model) {
      of_pooling.emplace_back("each model has its own rows");
    }
    const results::Comparison comparison = results::compare(before, after, {.max_drop = 100'000});
    Texts of_compare = comparison.notes;
    for (const results::Verdict& verdict : comparison.verdicts) {
      of_compare.insert(of_compare.end(), verdict.failures.begin(), verdict.failures.end());
    }

    const std::string named = change.named.empty() ? key : change.named;
    INFO("resume: ", of_resume, "\npooling: ", dump_json(of_pooling),
         "\ncompare: ", dump_json(of_compare), "\nmerge: ", of_merge);
    if (change.effect == kAnswers) {
      CHECK(contains(of_resume, named));
      CHECK(contains(dump_json(of_pooling), named));
      CHECK(contains(dump_json(of_compare), named));
      CHECK(contains(of_merge, named));
      CHECK((comparison.failed() > 0) == (key != "dtype"));
      CHECK(read_bytes(place("resumed") / results::kPredictionsFile) ==
            read_bytes(place("before") / results::kPredictionsFile));
      return;
    }
    const bool has_same_lines = check_shared_answers();
    CHECK(of_resume == "no error");
    CHECK(scores_of(resumed) == scores_of(after));
    if (change.effect == kLines) {
      CHECK(contains(of_merge, named));
      CHECK(of_compare.empty() == has_same_lines);
      return;
    }
    CHECK(has_same_lines);
    CHECK(of_merge == "no error");
    CHECK(of_pooling.empty());
    CHECK(of_compare.empty());
  }

  // Returns whether the two runs have no other answers.
  [[nodiscard]] bool check_shared_answers() const {
    const Answers before = answers_in(place("before"));
    const Answers after = answers_in(place("after"));
    size_t shared = 0;
    for (const auto& [key, line] : after) {
      if (!before.contains(key)) continue;
      ++shared;
      CHECK(line.prediction == before.at(key).prediction);
      CHECK(line.score == doctest::Approx(before.at(key).score));
    }
    return shared == before.size() && shared == after.size();
  }

  Scratch scratch_;
  Random random_;
  std::string task_;
  Json document_;
};

void change_key(const std::string& task, const std::string& key, const Change& change,
                std::optional<Experiment>& plain) {
  CAPTURE(task);
  CAPTURE(key);
  if (!change.given.empty()) return Experiment(task, change.given).change_key(key, change);
  if (!plain) plain.emplace(task, Texts{});
  plain->change_key(key, change);
}

}  // namespace

TEST_CASE("a change of any key of the config leaves the answers, or is named") {
  std::set<std::string> keys;
  add_keys(config_schema(), "", keys);
  CHECK(keys.contains("engine.share"));
  std::optional<Experiment> plain;
  for (const std::string& key : keys) {
    REQUIRE_MESSAGE(kKeys.contains(key), "say in kKeys what a change of ", key, " does");
    change_key("jsonl", key.starts_with("presses.") ? "presses.0" + key.substr(key.find('.')) : key,
               kKeys.at(key), plain);
  }
}

TEST_CASE("a change of any key of any task leaves the answers, or is named") {
  const Json forms = tasks::task_schema()["anyOf"];
  for (const Json& form : forms) {
    if (!form.contains("properties")) continue;
    const auto task = form["properties"]["name"]["const"].get<std::string>();
    std::optional<Experiment> plain;
    for (const auto& [key, schema] : form["properties"].items()) {
      if (key == "name") continue;
      auto change = kKeys.find(task + '.' + key);
      if (change == kKeys.end()) change = kKeys.find("tasks." + key);
      REQUIRE_MESSAGE(change != kKeys.end(), "say in kKeys what a change of ", task, ".", key,
                      " does");
      change_key(task, "tasks.0." + key, change->second, plain);
    }
  }
}

TEST_CASE("a change of any column of a row leaves the answers, or is named") {
  Experiment rows("jsonl", {});
  for (const std::string& column : tasks::column_names()) {
    CAPTURE(column);
    REQUIRE_MESSAGE(kColumns.contains(column), "say in kColumns what a change of it does");
    rows.change_column(column, kColumns.at(column));
  }
  rows.change_column("unused", {kNothing, {R"("anything")"}});
  Experiment("longbench", {}).change_column("all_classes", kColumns.at("all_classes"));
}

}  // namespace kvbench::run
