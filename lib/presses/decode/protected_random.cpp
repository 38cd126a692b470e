#include "presses/decode/scheduled_cuts.h"

namespace kvbench::presses {
namespace {

class RandomCuts final : public ScheduledCuts {
 public:
  RandomCuts(const Press& press, const LayerView& context, const Budget& budget, int64_t interval,
             int64_t recent)
      : ScheduledCuts(press, context, budget, {interval}), drawer_(&press), recent_(recent) {}

  [[nodiscard]] std::unique_ptr<DecodePolicy> clone() const override {
    return std::make_unique<RandomCuts>(*this);
  }

  [[nodiscard]] std::vector<std::string> warnings() const override {
    if (prompt_tokens_at_cut() <= room_for_prompt(capacity())) return {};
    return {
        "the prompt does not fit the budget beside n_recent entries, so the end of the prompt was "
        "not protected"};
  }

 protected:
  // The view's draws depend on its position, so each cut draws afresh.
  Scores score(LayerView& layer, WatchedBudget budget) const override {
    Random random = layer.random(*drawer_);
    const Tensor draws = draw_uniform(random, layer.heads() * layer.tokens(), layer.device());
    const Tensor is_protected = in_prompt(layer, room_for_prompt(*budget->tokens));
    return {.values = draws.view({layer.heads(), -1}).masked_fill(is_protected, 1),
            .recent = recent_};
  }

 private:
  // At least one entry is always drawn.
  [[nodiscard]] int64_t room_for_prompt(int64_t budget) const { return budget - recent_ - 1; }

  const Press* drawer_;
  int64_t recent_;
};

struct ProtectedRandom : Press {
  int64_t compression_interval = 64;
  int64_t n_recent = 64;

  void declare(PressParams& params) override {
    declare_interval(params, compression_interval);
    params.add("n_recent", n_recent, at_least(0),
               "The number of newest entries that are always kept.");
  }

  void check(const model::Manifest& /*model*/, const Budget& budget) const override {
    if (budget.tokens) require_room_beside<InputError>(*this, *budget.tokens, "n_recent", n_recent);
  }

  void describe(Parts& parts) const override { parts.policy = PolicyInfo{}; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    require_room_beside<RunError>(*this, budget.capacity(layer.tokens()), "n_recent", n_recent);
    return ScheduledCuts::select(
        layer, std::make_shared<RandomCuts>(*this, layer, budget, compression_interval, n_recent));
  }
};

const RegisterPress<ProtectedRandom> kProtectedRandom{
    {.name = "protected_random",
     .summary = "Keeps the prompt, the newest entries and a uniform sample of the rest, while the "
                "answer grows. It is the control that a decode policy should beat.",
     .source = "SalesforceAIResearch/Random-Attention, mode random_pp",
     .departures = {"The random draws differ from the original's.",
                    "The interval and the number of newest entries are two parameters, where the "
                    "original has one.",
                    "It warns if the prompt is too long to be protected whole."},
     .example = "protected_random(compression_interval=4, n_recent=16)"}};

}  // namespace
}  // namespace kvbench::presses
