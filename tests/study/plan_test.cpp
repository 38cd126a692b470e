#include "run/plan/plan.h"

#include <doctest/doctest.h>

#include <set>

#include "base/json.h"
#include "run/config/config_file.h"
#include "run/plan/workload.h"
#include "support/model_files.h"
#include "support/scratch.h"

namespace kvbench::run {
namespace {

using Names = std::vector<std::string>;

constexpr int64_t kLimit = 4096;  // the tiny models' positions
constexpr const char* kRows =
    R"({"context": "The key is red.", "question": "Which?", "answer": "red"}
       {"context": "The door is blue.", "question": "Which?", "answer": "blue"}
       {"context": "The key is red.", "question": "What is red?", "answer": "key"})";
constexpr const char* kLongPerplexity =
    R"(tasks={"name": "perplexity", "context_lengths": 64, "continuation": 5000, "samples": 1})";

// A study of three rows on the tiny model, changed by settings.
struct Planned {
  Scratch scratch;
  Config config;
  model::Bundle bundle;
  Plan plan;

  explicit Planned(const Names& settings = {}, const std::string& rows = kRows)
      : config(load(settings, rows)), bundle(config.model.name), plan(config, bundle) {}

  [[nodiscard]] Config load(const Names& settings, const std::string& rows) const {
    Json document = Json::parse(R"({"model": "tiny.pt", "dtype": "float32", "presses": ["knorm"],
                                    "compression_ratios": 0.5, "tasks": [{"name": "jsonl"}]})");
    document["tasks"][0]["path"] = scratch.write("rows.jsonl", rows).string();
    for (const std::string& setting : settings) apply_setting(setting, document);
    return parse_config(document, test_model_file("study.json"));
  }

  [[nodiscard]] const ContextGroup& first_group() const { return plan.groups().front(); }
  [[nodiscard]] SampleInput first_input() const { return plan.inputs(first_group()).front(); }
  [[nodiscard]] results::Record first_line() const {
    return planned_record(plan, first_group(),
                          digest_turns(plan, first_group(), first_input()).front(),
                          config.cells.at(1));
  }
};

std::string refusal(const Names& settings, const std::string& rows = kRows) {
  return error_of([&] { list_workload(Planned(settings, rows).plan); });
}

bool has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

std::string long_row() {
  std::string context;
  for (int64_t word = 0; word < kLimit; ++word) context += " word";
  return Json{{"context", context}, {"question", "Which?"}, {"answer", "word"}}.dump();
}

}  // namespace

TEST_CASE("the questions on a context form a group for each protocol") {
  const Planned study({R"(protocol=["question_hidden", "question_visible"])",
                       R"(sampling={"temperature": 1, "repeats": 5})"});
  std::vector<int64_t> counts;
  for (const ContextGroup& group : study.plan.groups()) counts.push_back(group.count);
  CHECK(counts == std::vector<int64_t>{2, 2, 1, 1});
  const std::vector<SampleInput> hidden = study.plan.inputs(study.plan.groups()[0]);
  const std::vector<SampleInput> visible = study.plan.inputs(study.plan.groups()[1]);
  CHECK(hidden[0].prompt.context == hidden[1].prompt.context);
  CHECK(visible[0].prompt.context != visible[1].prompt.context);

  const Workload workload = list_workload(study.plan);
  CHECK(workload.cells.size() == 4);
  for (const results::PlannedCell& cell : workload.cells) CHECK(cell.lines == 15);
}

TEST_CASE("a sampling seed depends on the seed, the sample and the repeat alone") {
  std::set<uint64_t> seeds;
  const auto add_seeds = [&](const Names& settings) {
    const Planned study(settings);
    for (const SampleInput& input : study.plan.inputs(study.first_group())) {
      for (const int64_t repeat : {0, 1}) {
        seeds.insert(study.plan.request(study.first_group(), input, repeat).decoding.sampling_seed);
      }
    }
    return seeds.size();
  };
  CHECK(add_seeds({}) == 4);
  CHECK(add_seeds({"presses=tova", "protocol=whole_prompt"}) == 4);
  CHECK(add_seeds({"seed=1"}) == 8);
}

TEST_CASE("a continuation's first token is the question, and the rest is scored") {
  const Planned study({kLongPerplexity, "tasks.0.continuation=4", "protocol=whole_prompt"});
  const SampleInput input = study.first_input();
  const Tokens& tokens = input.sample->continuation;
  const engine::Request request = study.plan.request(study.first_group(), input, 0);
  CHECK(input.prompt.context.size() == 64);
  CHECK(request.question == Tokens{tokens[0]});
  CHECK(request.decoding.continuation == Tokens{tokens[1], tokens[2], tokens[3]});
  CHECK(input.positions() == 67);
}

TEST_CASE("no_context keeps the framing and the question") {
  const Planned study;
  const SampleInput input = study.first_input();
  const text::Prompt bare = study.plan.without_context(study.first_group(), input).prompt;
  CHECK(bare.context == study.bundle.tokenizer().encode(study.bundle.framing(true, false).head));
  CHECK(bare.question == input.prompt.question);
}

TEST_CASE("an answer ends at a stop string, also one that spans tokens") {
  const Planned study({R"(tasks.0.stop=["two three", "four"])"});
  const text::Tokenizer& tokenizer = study.bundle.tokenizer();
  const engine::Request request = make_request(study.first_input(), tokenizer);
  const std::string start = std::string(100, 'z') + " one ";
  CHECK_FALSE(request.decoding.stop(tokenizer.encode(start + "two thre")));
  CHECK(request.decoding.stop(tokenizer.encode(start + "two three")));
  CHECK(answer_text(tokenizer.encode("one four two three"), study.first_input(), tokenizer) ==
        "one ");
}

TEST_CASE("a prompt past the model's limit is refused, or cut to leave room for the answer") {
  CHECK(has(refusal({}, long_row()), "tasks[0]: sample rows-0: a context of "));
  CHECK(has(refusal({}, long_row()), "the model's limit is 4096"));
  CHECK(refusal({"max_context_length=20000"}, long_row()) == "no error");
  const SampleInput cut = Planned({"truncation=middle"}, long_row()).first_input();
  CHECK(cut.prompt.tokens_cut > 0);
  CHECK(cut.prompt.context.size() + cut.prompt.question.size() + 63 == kLimit);
}

TEST_CASE("only presses that renumber positions take a continuation past the limit") {
  const char* slot = "presses=h2o(positions=slot)";
  CHECK(has(refusal({kLongPerplexity}), "which knorm@0.5 cannot pass"));
  CHECK(has(refusal({kLongPerplexity, "presses=[]"}), "need 5063 positions"));
  CHECK(has(refusal({kLongPerplexity, slot, "token_budgets=4096"}), "@4096tokens cannot pass"));
  CHECK(has(refusal({kLongPerplexity, slot, "byte_budgets=1GiB"}), "@1GiB cannot pass"));
  CHECK(has(refusal({kLongPerplexity, slot, "diagnostics=kl"}), "no uncompressed cache"));

  const Workload workload = list_workload(Planned({kLongPerplexity, slot}).plan);
  REQUIRE(workload.cells.size() == 1);
  CHECK(workload.cells[0].info.cell_id == "h2o(positions=slot)@0.5");
  CHECK(workload.warnings.at(0).starts_with("none was not run"));
}

TEST_CASE("two tasks whose results would mix are refused") {
  const char* ruler = R"({"name": "ruler", "subtasks": "niah_single_1", "context_lengths": 1024})";
  CHECK(has(refusal({fmt::format("tasks=[{0}, {0}]", ruler)}),
            R"(tasks[0] and tasks[1] both hold "niah_single_1" of ruler)"));
}

TEST_CASE("a line names what changed, and one of kvbench 0.1 as much as it can") {
  const results::Record before = Planned().first_line();
  results::Record old = before;
  old.description.clear();
  old.answers = {"red"};
  const auto changes = [&](const results::Record& stored, const char* setting) {
    results::Mismatches found = changes_since(stored, Planned({setting}).first_line());
    std::erase_if(found,
                  [](const results::Mismatch& part) { return part.key == "scorer_revision"; });
    return results::mismatch_text(found);
  };
  CHECK(changes(before, "seed=1") == "the seed (seed: 42 vs. 1)");
  CHECK(changes(old, "seed=1") == "the seed");
  CHECK(changes(old, "dtype=bfloat16") == "the dtype");
  CHECK(changes(old, "chat_template=false") == "the prompt's tokens");
  CHECK(changes(old, "tasks.0.metric=qa_f1") == "the metric (string_match_all vs. qa_f1)");
  CHECK(changes(before, "tasks.0.max_new_tokens=3") == "the decoding (max_new_tokens: 64 vs. 3)");
  for (const char* setting : {"tasks.0.max_new_tokens=3", "tasks.0.stop=x",
                              "tasks.0.ignore_eos=true", "sampling.temperature=1"}) {
    CHECK(changes(old, setting) == "the decoding (max_new_tokens, stop, ignore_eos or sampling)");
  }
  CHECK(changes(old, "threads=1").empty());

  Planned corrected;
  ++corrected.config.cells[1].cell.press.revision;
  CHECK(results::mismatch_text(changes_since(before, corrected.first_line())) ==
        "the press's revision");
}

TEST_CASE("a line serves if it has at least the diagnostics that are wanted") {
  const std::string plain = Planned().first_line().fingerprint;
  const std::string with_kl = Planned({"diagnostics=kl"}).first_line().fingerprint;
  CHECK(results::has_diagnostics(with_kl, plain));
  CHECK_FALSE(results::has_diagnostics(plain, with_kl));
}

}  // namespace kvbench::run
