// Dialogues, from a file of rows to their records.
#include <doctest/doctest.h>

#include <cmath>
#include <map>

#include "base/json.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "results/folder/merge.h"
#include "results/folder/results_file.h"
#include "results/record/record_reader.h"
#include "run/config/config_file.h"
#include "run/plan/dialogue.h"
#include "run/sweep/jobs.h"
#include "run/sweep/rescore.h"
#include "run/sweep/runner.h"
#include "run/tools/bench.h"
#include "run/tools/estimate.h"
#include "run/tools/explain.h"
#include "support/model_files.h"
#include "support/scratch.h"

namespace kvbench::run {
namespace {

using Settings = std::vector<std::string>;
using RecordsByTurn = std::map<std::string, results::Record>;  // by "SAMPLE CELL TURN"

Json dialogue_row(const std::string& colour = "red") {
  return {{"context", "The key is " + colour + ". The door is old. The river is wide.\n"},
          {"turns", Json::parse(R"([{"question": "Which key?", "answer": "e"},
                                    {"question": "Which door?", "answer": "t", "evidence": "old"},
                                    {"question": "Which river?", "answer": "a"}])")}};
}

// A study of dialogues on the tiny model, changed by settings.
class Dialogues {
 public:
  explicit Dialogues(const std::vector<Json>& rows = {dialogue_row(), dialogue_row("blue")}) {
    std::string text;
    for (const Json& row : rows) text += dump_json(row) + '\n';
    scratch_.write("rows.jsonl", text);
  }

  [[nodiscard]] std::filesystem::path place(const char* name) const {
    return scratch_.path() / name;
  }

  [[nodiscard]] Config config(const Settings& settings, const char* output = "out") const {
    Json document = Json::parse(R"({"model": "tiny.pt", "dtype": "float32", "threads": 1,
        "presses": ["keydiff", "no_context"], "compression_ratios": 0.5,
        "tasks": [{"name": "jsonl", "max_new_tokens": 4, "ignore_eos": true}]})");
    document["tasks"][0]["path"] = place("rows.jsonl").string();
    document["output"] = place(output).string();
    for (const std::string& setting : settings) apply_setting(setting, document);
    return parse_config(document, test_model_file("study.json"));
  }

  // Calls `use` with the plan and the input of its first sample.
  void plan(const Settings& settings, const auto& use) const {
    const Config made = config(settings);
    const model::Bundle bundle(made.model.name);
    const Plan planned(made, bundle);
    use(planned, planned.inputs(planned.groups().front()).front());
  }

  [[nodiscard]] std::string refusal(const Settings& settings) const {
    return error_of([&] { plan(settings, [](const Plan&, const SampleInput&) {}); });
  }

  RecordsByTurn run(const Settings& settings, const char* output = "out",
                    std::optional<results::Shard> shard = {}) const {
    const RunOptions options{.shard = shard,
                             .note = [](std::string_view) {},
                             .progress = [](int64_t, int64_t, const std::string&) {}};
    const Config made = config(settings, output);
    REQUIRE(run_study(made, options).errors == 0);
    return records_in(options.folder(made));
  }

  static RecordsByTurn records_in(const std::filesystem::path& folder) {
    RecordsByTurn records;
    results::read_records(folder / results::kPredictionsFile, [&](const results::Record& record,
                                                                  results::LinePlace /*place*/) {
      records[fmt::format("{} {} {}", record.sample_id, record.cell.cell_id, record.turn)] = record;
    });
    return records;
  }

  [[nodiscard]] std::vector<std::string> lines() const {
    std::vector<std::string> all;
    LineReader reader(place("out") / results::kPredictionsFile);
    for (std::string line; reader.next(line);) all.push_back(line + '\n');
    return all;
  }

  void keep_lines(std::span<const std::string> kept) const {
    std::string text;
    for (const std::string& line : kept) text += line;
    write_atomically(place("out") / results::kPredictionsFile, text);
  }

 private:
  Scratch scratch_;
};

std::string lines_of(const RecordsByTurn& records) {
  std::string text;
  for (const auto& [key, record] : records) text += results::to_json_line(record) + '\n';
  return text;
}

std::string text_at(const Plan& plan, const Tokens& tokens, const std::vector<int32_t>& positions) {
  std::string text;
  for (const int32_t at : positions) text += plan.bundle().tokenizer().piece(tokens.at(at));
  return text;
}

}  // namespace

TEST_CASE("each turn of a dialogue has transformers' logits and answer") {
  const Json cases = Json::parse(read_bytes(test_model_file("dialogues.json")));
  for (const auto& item : cases.at("models").items()) {
    const std::filesystem::path file = test_model_file(item.key() + ".pt");
    const model::Bundle bundle(file);
    const auto model = model::load_model(bundle, {.device = "cpu", .threads = 1});
    tasks::Sample sample{.system = item.value().at("system").get<std::string>()};
    for (const Json& turn : cases.at("turns")) {
      tasks::Sample& one = sample.question.empty() ? sample : sample.later_turns.emplace_back();
      one.question = turn.at("question").get<std::string>();
      one.answer_prefix = turn.at("answer_prefix").get<std::string>();
      one.gold_reply = turn.at("reply").get<std::string>();
      one.answers = {"any"};
      one.max_new_tokens = 4;
      one.ignore_eos = true;
    }
    const text::FramedContext context(bundle.tokenizer(), bundle.framing(true, false),
                                      cases.at("context").get<std::string>(), sample.system);
    for (const char* history : {"gold", "own"}) {
      for (const std::string& protocol : text::protocol_names()) {
        INFO(item.key(), ", ", std::string(history), ", ", protocol);
        const SampleInput input =
            ask_sample(context, sample, history, {text::parse_protocol(protocol)}, 4096).front();
        engine::Request request = make_request(input, bundle.tokenizer());
        request.cells = {{presses::parse_press("none"), {.ratio = 0}}};
        const std::vector<engine::Outcome> outcomes =
            answer_job(*model, {.details = true}, input.job({request}));
        REQUIRE(outcomes.size() == 3);
        for (const engine::Outcome& outcome : outcomes) {
          const Json& expected = item.value().at(history).at(outcome.turn);
          CHECK(outcome.tokens == expected.at("answer").get<Tokens>());
          for (const auto& [token, logit] : outcome.first_logits) {
            CHECK(std::abs(logit - expected.at("logits").at(token).get<float>()) < 1e-4);
          }
        }
      }
    }
  }
}

TEST_CASE("a dialogue that stopped at any record resumes to the same records") {
  for (const char* history : {"history=gold", "history=own", "history=none"}) {
    INFO(std::string(history));
    const Dialogues study({dialogue_row()});
    const Settings settings{history, "recompress=true", "sampling.temperature=1"};
    const RecordsByTurn whole = study.run(settings);
    const std::vector<std::string> lines = study.lines();
    REQUIRE(whole.size() == 9);
    for (const size_t count : {1, 4, 8}) {
      study.keep_lines(std::span(lines).first(count));
      CHECK(lines_of(study.run(settings)) == lines_of(whole));
      CHECK(study.lines().size() == 9);
    }
  }
}

TEST_CASE("a resumed dialogue replaces a stored answer of its own that it does not give again") {
  const Dialogues study({dialogue_row()});
  const RecordsByTurn whole = study.run({"history=own"});
  results::Record first = whole.at("rows-0 none 0");
  first.prediction = "another";
  study.keep_lines(std::vector{results::to_json_line(first) + '\n'});
  CHECK(lines_of(study.run({"history=own"})) == lines_of(whole));
}

TEST_CASE("each turn is scored by itself, in shards as in one run") {
  const Dialogues study;
  const RecordsByTurn whole = study.run({});
  REQUIRE(whole.size() == 18);
  for (const auto& [key, record] : whole) {
    const std::string gold(1, std::string_view("eta").at(record.turn));
    CHECK(record.answers == Settings{gold});
    CHECK(record.score == (contains(to_lower(record.prediction), gold) ? 100 : 0));
    CHECK(record.metrics.at("loops") == 0);
  }
  CHECK(rescore({.path = study.place("out"), .task = "jsonl"}).records.size() == 18);
  for (const int64_t index : {0, 1}) study.run({}, "parts", results::Shard{index, 2});
  results::merge_shards({study.place("parts") / results::Shard{0, 2}.name(),
                         study.place("parts") / results::Shard{1, 2}.name()},
                        study.place("merged"), false);
  CHECK(lines_of(Dialogues::records_in(study.place("merged"))) == lines_of(whole));
}

TEST_CASE("without history, a turn is answered as a row of its own on the shared context") {
  Json row = dialogue_row();
  const Dialogues dialogue({row});
  const Json last_turn = row["turns"][2];
  row.update(last_turn);
  row.erase("turns");
  const results::Record alone = Dialogues({row}).run({}).at("rows-0 keydiff@0.5 0");
  const results::Record third = dialogue.run({"history=none"}).at("rows-0 keydiff@0.5 2");
  CHECK(third.prompt_hash == alone.prompt_hash);
  CHECK(third.prediction == alone.prediction);
  for (const char* history : {"history=gold", "history=none"}) {
    dialogue.plan({history, "presses=keydiff"}, [](const Plan& plan, const SampleInput&) {
      const Workload workload = list_workload(plan);
      const results::RecordIndex none;
      const Lacking lacking = find_remaining_work(plan, workload, none).lacking.at(0);
      CHECK(plan_jobs(plan, workload, 0, lacking, none).size() == 1);
    });
  }
}

TEST_CASE("a turn without an answer is refused under gold history, and otherwise has no record") {
  Json row = dialogue_row();
  row["turns"][0].erase("answer");
  const Dialogues study({row});
  CHECK(contains(study.refusal({}), "sample rows-0: turn 0 (of 3, counted from 0) has no answer"));
  const RecordsByTurn records = study.run({"history=own"});
  CHECK(records.size() == 6);
  CHECK(records.at("rows-0 none 2").prediction ==
        Dialogues().run({"history=own"}).at("rows-0 none 2").prediction);
  CHECK(study.run({"history=none"}, "none").size() == 6);
}

TEST_CASE("a template's refusal names the row") {
  const Dialogues study;
  CHECK(contains(study.refusal({"model=tiny_mistral.pt"}), "sample rows-0: it is a dialogue, but"));
  CHECK(contains(study.refusal({"model=tiny_mistral.pt", "history=none", "system=S"}),
                 "sample rows-0: there is a system turn, but"));
  CHECK(study.refusal({"model=tiny_mistral.pt", "history=none"}) == "no error");
}

TEST_CASE("the system turn and the protected pieces are found, and a cut spares the first") {
  Json row = dialogue_row();
  row["protected"] = {"wide", "door"};
  row["turns"][2]["evidence"] = "Lee";
  row["system"] = "I am Lee";
  const std::string head = "<|im_start|>system\nI am Lee<|im_end|>\n<|im_start|>user\n";
  const auto check = [&](const Plan& plan, const SampleInput& input) {
    const text::Prompt& prompt = input.prompt;
    CHECK(text_at(plan, prompt.context, prompt.protected_positions) ==
          head + (prompt.tokens_cut > 0 ? " wide" : " door wide"));
    CHECK(text_at(plan, prompt.context, input.at(2).prompt.evidence) == " Lee");
    CHECK(plan.without_context(plan.groups().front(), input).prompt.context ==
          plan.bundle().tokenizer().encode("<|im_start|>user\n"));
  };
  const Dialogues study({row});
  study.plan({}, check);
  const model::Bundle tiny(test_model_file("tiny.pt"));
  const size_t head_tokens = tiny.tokenizer().encode(head).size();
  const auto cut_to = [](size_t limit) {
    return Settings{"system=Another", "truncation=middle",
                    fmt::format("max_context_length={}", limit)};
  };
  study.plan(cut_to(tiny.tokenizer().encode(head + " wide.\n").size()), check);
  CHECK(study.refusal(cut_to(9)).ends_with(
      fmt::format("the system turn takes {} tokens, which leaves no context within the limit of 9",
                  head_tokens)));
  const text::FramedContext context(tiny.tokenizer(), tiny.framing(true, false), "A door.");
  CHECK(error_of([&] { return context.ask({}, {.protected_pieces = {"user"}}); }) ==
        R"(the protected piece "user" is not in the context)");
}

TEST_CASE("the model's limit counts every turn, and own answers too") {
  const Dialogues study;
  const char* limit = "tasks.0.max_new_tokens=1400";
  CHECK(study.refusal({limit}) == "no error");
  CHECK(contains(study.refusal({limit, "history=own"}), "and 3 turns with their answers need"));
  for (const char* history : {"history=gold", "history=own"}) {
    study.plan({history}, [](const Plan& plan, const SampleInput& input) {
      CHECK(input.positions() + 1 ==
            std::ssize(input.prompt.context) +
                plan.request(plan.groups().front(), input, 0).planned_tokens());
    });
  }
}

TEST_CASE("a change of history, recompress or an earlier turn stops a resumed run") {
  const Dialogues study;
  study.run({});
  CHECK(contains(error_of([&] { study.run({"history=own"}); }), "history: gold vs. own"));
  CHECK(contains(error_of([&] { study.run({"recompress=true"}); }), "recompress: false vs. true"));
  Json row = dialogue_row();
  row["turns"][0].erase("answer");
  const Dialogues before({row});
  before.run({"history=own"});
  row["turns"][0]["question"] = "Whose key?";
  CHECK(contains(
      error_of([&] { Dialogues({row}).run({"history=own"}, before.place("out").c_str()); }),
      "earlier_turns"));
}

TEST_CASE("the dry run, bench and explain take dialogues") {
  const Dialogues study;
  const auto quiet = [](std::string_view) {};
  CHECK(estimate_run(study.config({}), {.note = quiet}).missing_answers == 18);
  const RecordsByTurn records = study.run({});
  const Bench bench = run_bench(study.config({}), {.warm_up = 0, .repeats = 1, .note = quiet});
  CHECK(bench.speeds.at(1).cache_bytes == records.at("rows-0 keydiff@0.5 0").cache_bytes);
  ExplainOptions options{.folder = study.place("out"),
                         .sample = "rows-1",
                         .cell = "keydiff@0.5",
                         .turn = 1,
                         .approve = [](const std::filesystem::path&) {}};
  const Explanation second = explain(options);
  CHECK(second.question == "Which door?");
  CHECK(second.pressed.text == records.at("rows-1 keydiff@0.5 1").prediction);
  CHECK(second.uncompressed.text == records.at("rows-1 none 1").prediction);
  CHECK(second.restored);
  CHECK(second.turns.size() == 2);
  options.turn = 3;
  CHECK(
      error_of([&] { explain(options); }).ends_with("no record of turn 3; --turn may be 0, 1, 2"));
}

TEST_CASE("an answer loops if it ends with three copies that have 32 tokens together") {
  const auto repeated = [](int period, int length) {
    Tokens answer{-1, -2};
    for (int at = 0; at < length; ++at) answer.push_back(at % period);
    return answer;
  };
  CHECK(ends_in_loop(repeated(1, 32)));
  CHECK_FALSE(ends_in_loop(repeated(1, 31)));
  CHECK(ends_in_loop(repeated(20, 60)));
  CHECK(ends_in_loop(repeated(20, 67)));
  CHECK_FALSE(ends_in_loop(repeated(20, 59)));
  Tokens recovered = repeated(2, 100);
  recovered.push_back(7);
  CHECK_FALSE(ends_in_loop(recovered));
}

}  // namespace kvbench::run
