// Holds every press to a recording of its kept sets, tokens, logits and bytes, so that the engine
// can be refactored. Other tests show that those values are right. When a press is added or
// corrected, run this test with KVBENCH_RECORD=1 and read the changes to recorded.jsonl.
#include <fstream>

#include "support/every_press_request.h"

namespace kvbench::engine {
namespace {

constexpr int64_t kContextTokens = 115;

struct Scenario {
  std::string model;
  std::string protocol;
  bool diagnostics = false;
};

double rounded(double value) { return std::round(value * 1e5) / 1e5; }

// What must not change at all stands under "exact", and what rounding may move under "near".
Json line_of(const Scenario& scenario, const Cell& cell, const Outcome& outcome) {
  const std::string& spec = cell.press.spec;
  const CacheBytes& bytes = outcome.bytes;
  const Json exact{scenario.model,
                   scenario.protocol,
                   spec.substr(0, spec.find('(')),
                   outcome.error,
                   outcome.kept_hash,
                   outcome.tokens,
                   {bytes.compressed, bytes.peak, bytes.final, bytes.full},
                   outcome.evicted_while_decoding,
                   outcome.warnings.size()};
  std::vector<double> near{outcome.measured_ratio};
  for (const TopLogits* top : {&outcome.first_logits, &outcome.last_logits}) {
    if (!top->empty()) near.insert(near.end(), {top->front().second, top->back().second});
  }
  for (const auto& [name, value] : outcome.metrics) near.push_back(value);
  for (const auto& [name, values] : outcome.layer_metrics) {
    near.push_back(std::reduce(values.begin(), values.end()));
  }
  std::ranges::transform(near, near.begin(), rounded);
  return {{"exact", exact}, {"near", near}};
}

std::vector<Json> run(const Scenario& scenario, bool share) {
  const auto model = model::load_model(model::Bundle(test_model_file(scenario.model + ".pt")),
                                       {.device = "cpu", .threads = 2});
  const Scratch folder;
  Request request = every_press_request(folder, model->manifest());
  request.decoding.max_new_tokens = 6;
  if (scenario.protocol == "whole_prompt") request.question.clear();
  const EngineOptions options{
      .share = share, .kl = scenario.diagnostics, .attention_loss = scenario.diagnostics};
  const auto outcomes = answers(random_tokens(1, kContextTokens), request, options, *model,
                                scenario.protocol == "question_hidden" ? 0 : 3);
  std::vector<Json> lines;
  lines.reserve(outcomes.size());
  for (size_t cell = 0; cell < outcomes.size(); ++cell) {
    lines.push_back(line_of(scenario, request.cells[cell], outcomes[cell]));
  }
  return lines;
}

void check_line(const Json& actual, const Json& recorded) {
  CHECK(actual["exact"] == recorded["exact"]);
  REQUIRE(actual["near"].size() == recorded["near"].size());
  // Rounding can move a number into the next code of a quantised cache.
  const double tolerance = recorded["exact"][2] == "quantize" ? 2e-2 : 2e-4;
  INFO(dump_json(actual), " was ", dump_json(recorded));
  CHECK(kernels::largest_difference(to_tensor(actual["near"].get<std::vector<double>>()),
                                    to_tensor(recorded["near"].get<std::vector<double>>())) <
        tolerance);
}

}  // namespace

TEST_CASE("every press gives what was recorded, in both engines and all protocols") {
  // tiny_phi3 has a sliding window and passes LongRoPE's switch. tiny_gemma3 has unpressed layers.
  const std::vector<Scenario> scenarios{{"tiny", "question_hidden", true},
                                        {"tiny", "question_visible"},
                                        {"tiny", "whole_prompt"},
                                        {"tiny_phi3", "question_visible", true},
                                        {"tiny_gemma3", "question_visible"}};
  const std::filesystem::path path = project_home() / "tests/engine/recorded.jsonl";
  if (std::getenv("KVBENCH_RECORD") != nullptr) {
    std::ofstream file(path);
    for (const Scenario& scenario : scenarios) {
      for (const Json& line : run(scenario, true)) file << dump_json(line) << '\n';
    }
  }
  for (const bool share : {true, false}) {
    CAPTURE(share);
    std::ifstream file(path);
    std::string text;
    for (const Scenario& scenario : scenarios) {
      for (const Json& line : run(scenario, share)) {
        REQUIRE(std::getline(file, text));
        check_line(line, Json::parse(text));
      }
    }
    CHECK_FALSE(std::getline(file, text));
  }
}

}  // namespace kvbench::engine
