// Each rule is broken by a press made for it. tests/cli/test_conformance.py holds the real ones to
// them.
#include "support/tensors.h"

// After tensors.h, which settles whose CHECK it is.
#include "model/load.h"
#include "model/model.h"
#include "presses/registry/registry.h"
#include "run/tools/conformance.h"
#include "support/model_files.h"

namespace kvbench::run {
namespace {

struct Hoard : presses::CopiedPolicy<Hoard> {
  void update(cache::RaggedCache& /*cache*/, const presses::Pass& /*pass*/) override {}
  [[nodiscard]] int64_t bytes() const override { return int64_t{1} << 20U; }
};

// Cancels the bytes of its cache.
struct Hide : presses::CopiedPolicy<Hide> {
  int64_t hidden = 0;

  void start(cache::RaggedCache& cache, int64_t /*planned_tokens*/) override {
    hidden = cache.bytes();
  }
  void update(cache::RaggedCache& cache, const presses::Pass& /*pass*/) override {
    hidden = cache.bytes();
  }
  [[nodiscard]] int64_t bytes() const override { return -hidden; }
};

// Keeps the first tokens, but for its fault.
struct Faulty : presses::Press {
  std::string fault;
  mutable int64_t calls = 0;

  void declare(presses::PressParams& params) override { params.add("fault", fault, Choices{}, ""); }

  presses::Selection select(presses::LayerView& layer,
                            const presses::Budget& budget) const override {
    int64_t count = budget.kept(layer.tokens()) + (fault == "greedy" ? 9 : 0);
    if (fault == "wasteful") count = std::max<int64_t>(1, count - 2);
    presses::Selection selection{layer.indices().lt(count).repeat({layer.heads(), 1})};
    if (fault == "empty") selection.kept[0].fill_(false);
    if (fault == "short") selection.kept.select(1, 10);
    if (fault == "hoards") selection.policy = std::make_shared<Hoard>();
    if (fault == "hides") selection.policy = std::make_shared<Hide>();
    if (fault == "writes") layer.stored_values().mul_(2);
    if (fault == "remembers" && ++calls == 1) selection.kept = selection.kept.flip(1);
    if (fault == "overflows") {
      selection.edits.emplace_back([](presses::Entries& entries, const Tensor&) {
        entries.values = entries.values.mul(kInfinity);
      });
    }
    return selection;
  }
};

const presses::RegisterPress<Faulty> kFaulty{{.name = "faulty"}};
const presses::RegisterPress<Faulty> kExcused{
    {.name = "excused", .waives = {{presses::Rule::kNoEmptyHead, "so does its source"}}}};
const presses::RegisterPress<Faulty> kFrugal{{.name = "frugal", .keeps_fewer = "it rounds down"}};

Conformance checked(const std::string& call) {
  static const auto model =
      model::load_model(model::Bundle(test_model_file("tiny_llama3.pt")), {.threads = 1});
  return check_conformance(*model, presses::parse_press(call));
}

TEST_CASE("a press without a fault keeps every rule") {
  const Conformance conformance = checked("faulty");
  CHECK(conformance.passed());
  CHECK(conformance.breaches.empty());
}

TEST_CASE("each rule catches its fault") {
  const std::map<std::string, presses::Rule> faults{
      {"greedy", presses::Rule::kBudgetHeld},
      {"empty", presses::Rule::kNoEmptyHead},
      {"overflows", presses::Rule::kFiniteLogits},
      {"short", presses::Rule::kShortContexts},
      {"remembers", presses::Rule::kOrderIndependence},
      {"writes", presses::Rule::kSharedEqualsAlone},
      {"hoards", presses::Rule::kBytesAsReported}};
  CHECK(faults.size() == presses::kRuleNames.size());
  for (const auto& [fault, rule] : faults) {
    const Conformance conformance = checked("faulty(" + fault + ")");
    const std::string text = conformance.text();
    CAPTURE(text);
    CHECK_FALSE(conformance.passed());
    CHECK(text.find(fmt::format("FAILED  {}: ", presses::name_of(rule))) != std::string::npos);
  }
}

TEST_CASE("evicting too much and reporting too few bytes are faults too") {
  CHECK(checked("faulty(wasteful)").breaches.at(presses::Rule::kBudgetHeld) ==
        "a head keeps 118 entries on average, and its budget is 120");
  CHECK(checked("faulty(hides)")
            .breaches.at(presses::Rule::kBytesAsReported)
            .starts_with("it reports 0 bytes"));
  CHECK(checked("frugal(wasteful)").passed());
  CHECK_FALSE(checked("frugal(greedy)").passed());
}

TEST_CASE("a waiver excuses its own rule and no other") {
  const Conformance conformance = checked("excused(empty)");
  CHECK(conformance.passed());
  CHECK(conformance.text().find("waived  no empty head: so does its source") != std::string::npos);
  CHECK_FALSE(checked("excused(greedy)").passed());
}

}  // namespace
}  // namespace kvbench::run
