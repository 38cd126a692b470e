#include "run/config/config.h"

#include <doctest/doctest.h>

#include "base/io/paths.h"
#include "base/json.h"
#include "base/json_input.h"
#include "run/config/config_file.h"
#include "support/scratch.h"

namespace kvbench::run {
namespace {

using Names = std::vector<std::string>;

// A small config with these members added or replaced.
Config config_with(const std::string& members) {
  Json document = Json::parse(R"({"model": "org/model", "tasks": ["ruler"]})");
  document.update(Json::parse("{" + members + "}"));
  return parse_config(document, "study.json");
}

std::string error_with(const std::string& members) {
  return error_of([&] { config_with(members); });
}

Names cell_ids(const std::string& members) {
  Names ids;
  for (const StudyCell& cell : config_with(members).cells) ids.push_back(cell.id);
  return ids;
}

std::string after_setting(const char* document, const char* setting) {
  Json value = Json::parse(document);
  const std::string error = error_of([&] { apply_setting(setting, value); });
  return error == "no error" ? value.dump() : error;
}

}  // namespace

TEST_CASE("cells are the presses crossed with the budgets, after the uncompressed one") {
  CHECK(cell_ids("") == Names{"none"});
  CHECK(cell_ids(R"("presses": ["knorm", "no_context", "tova"], "compression_ratios": [0.25, 0.5],
                    "token_budgets": 64)") == Names{"none", "knorm@0.25", "knorm@0.5",
                                                    "knorm@64tokens", "no_context", "tova@0.25",
                                                    "tova@0.5", "tova@64tokens"});
}

TEST_CASE("a press's own budgets replace both of the study's lists") {
  CHECK(cell_ids(R"("presses": "knorm", "byte_budgets": [0.25, 1, "64 MiB"])") ==
        Names{"none", "knorm@0.25bytes", "knorm@1bytes", "knorm@64MiB"});
  CHECK(cell_ids(R"("presses": [{"name": "knorm", "token_budgets": [8]}, "tova"],
                    "compression_ratios": 0.5)") == Names{"none", "knorm@8tokens", "tova@0.5"});
}

TEST_CASE("a press that sets its own ratio is one cell") {
  CHECK(cell_ids(R"("presses": "lagkv_stream", "compression_ratios": [0.25, 0.5])") ==
        Names{"none", "lagkv_stream"});
  CHECK(error_with(R"("presses": {"name": "lagkv_stream", "compression_ratios": 0.5})") ==
        "study.json: presses[0]: lagkv_stream takes no compression_ratios, token_budgets or "
        "byte_budgets");
}

TEST_CASE("a cell that is asked for twice, however it is spelled, runs once") {
  CHECK(
      cell_ids(R"~("presses": ["none", "snapkv", "snapkv( window_size = 64 )", {"name": "snapkv"}],
                     "compression_ratios": [0.5, 0.50])~") == Names{"none", "snapkv@0.5"});
}

TEST_CASE("sweeps multiply, at any depth, and extend a label") {
  const std::string members = R"("compression_ratios": 0.5, "presses": {
      "name": "adakv", "label": "Ada", "alpha_safeguard": {"sweep": [0.1, 0.3]},
      "press": {"name": "snapkv", "window_size": {"sweep": [8, 16]}}})";
  const std::vector<StudyCell> cells = config_with(members).cells;
  REQUIRE(cells.size() == 5);
  CHECK(cells[2].label == "Ada (alpha_safeguard=0.1, window_size=16)");
  CHECK(cells[2].spec ==
        presses::parse_press("adakv(snapkv(window_size=16), alpha_safeguard=0.1)").spec);
  CHECK(cells[3].spec ==
        presses::parse_press("adakv(snapkv(window_size=8), alpha_safeguard=0.3)").spec);
}

TEST_CASE("a sweep that would make too many cells is refused before it is made") {
  const std::string sweep = R"({"sweep": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]})";
  std::string press = R"("presses": {"name": "knorm")";
  for (char key = 'a'; key <= 'z'; ++key) press += fmt::format(R"(, "{}": {})", key, sweep);
  CHECK(error_with(press + "}") ==
        "study.json: presses[0]: a study holds at most 4096 cells; split it into several");
}

TEST_CASE("errors name the file, the place and the cause") {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"("sed": 1)", R"(unknown key "sed"; did you mean "seed"?)"},
      {R"("engine": {"shared": true})", R"(engine: unknown key "shared"; did you mean "share"?)"},
      {R"("engine": {"memory_limit": "8"})",
       R"(engine: memory_limit must be a size such as "8GiB" or "512MB", got "8")"},
      {R"("sampling": {"repeats": 4})",
       "sampling: repeats, top_p and top_k need a temperature above 0"},
      {R"("compression_ratios": [0.5, 1])",
       "compression_ratios must be at least 0 and below 1, got 1"},
      {R"("presses": ["none", {"name": "knorm", "token_budgets": 0}])",
       "presses[1]: token_budgets must be at least 1, got 0"},
      {R"("presses": "knorm")",
       "presses[0]: knorm needs a budget: give compression_ratios, token_budgets or byte_budgets"},
      {R"("presses": {"name": "lagkv", "lag_size": {"sweep": []}})",
       R"(presses[0]: a sweep is a parameter's value, as in "n_sink": {"sweep": [1, 4]}; )"
       R"(got {"sweep":[]})"},
      {R"("token_budgets": 8, "presses": ["knorm", {"name": "tova", "label": "knorm"}])",
       R"(presses[1]: "knorm" would name both knorm and tova)"},
      {R"("token_budgets": 8,
          "presses": [{"name": "knorm", "label": "A"}, {"name": "knorm", "label": "B"}])",
       R"(presses[1]: knorm@8tokens is labelled "B" here and "A" in presses[0])"},
      {R"("presses": "no-context")",
       R"(presses[0]: unknown press "no-context"; did you mean "no_context"?)"},
      {R"("samples": 2)", R"(unknown key "samples"; it belongs in a task, as tasks.0.samples)"},
      {R"("byte_budgets": [64])",
       R"(byte_budgets must be a share of the full cache, above 0 and at most 1, or a size such )"
       R"(as "64MiB"; got 64)"},
      {R"("token_budgets": "8,16")",
       R"~(token_budgets must be an integer, got "8,16" (a list is written in brackets, as in JSON))~"},
      {R"("tasks": [])", "tasks must hold at least one task"},
      {R"("tasks": ["ruler", "ruller"])",
       R"(tasks[1]: unknown task "ruller"; did you mean "ruler"?)"},
      {R"("protocol": [])", "protocol must hold at least one protocol"}};
  for (const auto& [members, message] : cases) {
    CHECK(error_with(members) == std::string("study.json: ") + message);
  }
}

TEST_CASE("a ratio that is given as in kvpress is pointed to its place") {
  for (const char* press :
       {R"~("knorm(compression_ratio=0.5)")~", R"({"name": "snapkv", "compression_ratio": 0.5})"}) {
    const std::string error = error_with(fmt::format(R"("presses": [{}])", press));
    CHECK(error.find(R"(gets its budget from "compression_ratios")") != std::string::npos);
  }
}

TEST_CASE("a memory limit is read in binary or decimal units") {
  const auto bytes = [](const char* size) {
    return config_with(fmt::format(R"("engine": {{"memory_limit": "{}"}})", size)).memory_limit;
  };
  CHECK(bytes("8GiB") == 8589934592);
  CHECK(bytes("1.5 mb") == 1500000);
}

TEST_CASE("the resolved config is a config of the same study") {
  const Config config = config_with(R"~(
      "presses": [{"name": "lagkv", "lag_size": {"sweep": [16, 32]}, "label": "L"}, "no_context",
                  {"name": "adakv(snapkv(window_size=8))", "token_budgets": [8, 9]}],
      "compression_ratios": 0.5, "protocol": "whole_prompt", "engine": {"memory_limit": "1.5GB"},
      "sampling": {"temperature": 0.7, "repeats": 3})~");
  const Json resolved = resolved_config(config);
  CHECK(resolved["seed"] == 42);
  CHECK(resolved["output"] == "results/study");
  const Config again = parse_config(resolved, "elsewhere/results.json");
  CHECK(resolved_config(again) == resolved);
  CHECK(again.memory_limit == 1500000000);
  CHECK(again.repeats == 3);
  REQUIRE(again.cells.size() == 6);
  CHECK(again.cells[2].label == "L (lag_size=32)");
  CHECK(again.cells[5].id == "adakv(snapkv(window_size=8))@9tokens");
}

TEST_CASE("--set reaches keys, indices and names") {
  CHECK(after_setting(R"({"seed":1})", "seed=2") == R"({"seed":2})");
  CHECK(after_setting("{}", "engine.share=false") == R"({"engine":{"share":false}})");
  CHECK(after_setting("{}", "presses=snapkv(window_size=8)") ==
        R"~({"presses":"snapkv(window_size=8)"})~");
  CHECK(after_setting(R"({"a":[1,2]})", "a.1=5") == R"({"a":[1,5]})");
  CHECK(after_setting(R"({"a":[1,2]})", "a[2]=x") == R"({"a":[1,2,"x"]})");
  CHECK(after_setting(R"({"a":"ruler"})", "a.0.n=2") == R"({"a":[{"name":"ruler","n":2}]})");
  CHECK(after_setting(R"({"a":[{},{}]})", "a.*.n=[1]") == R"({"a":[{"n":[1]},{"n":[1]}]})");

  CHECK(after_setting("{}", "seed") == "--set seed: expected key.path=value");
  CHECK(after_setting("{}", "a..b=1") == "--set a..b: a part of the key is empty");
  CHECK(after_setting(R"({"a":1})", "a.b=1") == R"(--set a.b: there is no key "b" in 1)");
  CHECK(after_setting(R"({"a":[1]})", "a.2=1") ==
        R"(--set a.2: "2" is no index of a list of 1; give 0 to 1, which appends, or *)");
  CHECK(after_setting("{}", "a=[knorm]").starts_with("--set a: value:1:"));
}

TEST_CASE("a config file may have comments, and its paths start at its own folder") {
  const Scratch scratch;
  const auto model = scratch.write("sub/model.pt", "");
  const auto rows = scratch.write("sub/a.jsonl", R"({"context":"c","question":"q","answer":"a"})");
  const auto file = scratch.write("sub/study.json",
                                  "\xef\xbb\xbf// mine\r\n{\"model\": \"model.pt\", /* here */\r\n"
                                  R"("tasks": {"name": "jsonl", "path": "a.jsonl"}})");
  const Config config = load_config(file, {"seed=7"});
  CHECK(config.model.name == model.string());
  CHECK(config.tasks.at(0).resolved()["path"] == rows.string());
  CHECK(config.seed == 7);
}

TEST_CASE("the bundled configs are found by name, and are valid") {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(project_home() / "configs")) {
    CHECK(load_config(entry.path().filename(), {}).cells.size() > 1);
    ++count;
  }
  CHECK(count >= 8);
  CHECK(
      error_of([] { find_config("rulr.json"); }) ==
      R"(rulr.json: no such file; unknown bundled config "rulr.json"; did you mean "ruler.json"?)");
}

TEST_CASE("the committed schema is current") {
  const bool is_current = read_json(project_home() / "docs/config.schema.json") == config_schema();
  CHECK_MESSAGE(is_current, "run ./kvbench schema > docs/config.schema.json");
}

}  // namespace kvbench::run
