#include <cmath>

#include "presses/decode/head_policies.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

// What a policy would keep in each head for the last query, and the attention that it recovers.
struct Profile {
  Tensor kept;      // bool [heads, tokens]
  Tensor recovery;  // [heads]
};

struct FastGen : Press {
  PressParams::WordOrList policies{"fastgen"};
  double min_recovery = 0.9;
  int64_t n_sink = 4;

  void declare(PressParams& params) override {
    params.add_word_or_list("policies", policies, {"fastgen", "hybrid"},
                            "policies such as special+punc+heavy:0.3+window:0.3",
                            "The candidates for each head, cheapest first.");
    params.add("min_recovery", min_recovery, kUnitInterval,
               "The share of a head's attention that its policy must cover.");
    params.add("n_sink", n_sink, at_least(1),
               "The number of first tokens that every policy keeps.");
  }

  [[nodiscard]] std::vector<HeadPolicy> candidates() const {
    PressParams::WordOrList texts = policies;
    if (texts == PressParams::WordOrList{"fastgen"}) {
      texts = {"special", "special+punc", "special+punc+heavy:0.3",
               "special+punc+heavy:0.3+window:0.3", "full"};
    } else if (texts == PressParams::WordOrList{"hybrid"}) {
      texts = {"window:0.1", "window:0.1+heavy:0.25", "window:0.1+heavy:0.5", "full"};
    }
    std::vector<HeadPolicy> list;
    for (const auto& text : texts) {
      list.emplace_back(std::visit([](const auto& item) { return fmt::to_string(item); }, text));
    }
    return list;
  }

  void validate() const override { std::ignore = candidates(); }
  void describe(Parts& parts) const override {
    parts.takes_budget = false;
    parts.policy = PolicyInfo{};
  }

  [[nodiscard]] Profile profile(LayerView& layer, const HeadPolicy& policy,
                                const std::vector<TokenKind>& kinds) const {
    const int64_t tokens = layer.tokens();
    // Summed in float32, all of the attention might fall short of a min_recovery of 1.
    if (policy.full) return {layer.all_tokens(), at::ones({layer.heads()})};
    std::vector<uint8_t> guarded(tokens);
    for (int64_t i = 0; i < tokens; ++i) {
      guarded[i] = i < n_sink || policy.protects(kinds[i]) ? 1 : 0;
    }
    // `fixed` is kept for every query, and `in_window` is the window of the last one.
    Tensor fixed = layer.all_tokens().logical_and(to_tensor(guarded, layer.device()));
    const int64_t window =
        policy.window > 0 ? std::max<int64_t>(1, share_of(tokens, policy.window)) : 0;
    const Tensor in_window = layer.indices().ge(tokens - window);
    if (policy.heavy > 0) {
      const Tensor given = fixed.logical_or(in_window);
      const Tensor ranks = rank_descending(layer.column_means().masked_fill(given, -kInfinity));
      const double count = std::ceil(policy.heavy * static_cast<double>(tokens));
      fixed = fixed.logical_or(ranks.lt(count).logical_and(given.logical_not()));
    }
    Tensor recovery = layer.column_sums().mean(1).mul(fixed).mean(1);
    if (window > 0)
      recovery = recovery.add(layer.mass_within(fixed.logical_not(), window).mean({1, 2}));
    return {fixed.logical_or(in_window), recovery};
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    const text::Tokenizer& tokenizer = *layer.place().tokenizer;
    const std::vector<TokenKind> kinds = classify_tokens(layer.token_ids(), tokenizer);
    const std::vector<HeadPolicy> list = candidates();
    std::vector<HeadPolicy> chosen(layer.heads(), list.back());
    std::vector<double> recovered(layer.heads(), -1);
    Selection selection = keep_all(layer);
    for (const HeadPolicy& policy : list) {
      if (std::ranges::min(recovered) >= min_recovery) break;
      const Profile tried = profile(layer, policy, kinds);
      for (int64_t head = 0; head < layer.heads(); ++head) {
        if (recovered[head] >= min_recovery) continue;
        chosen[head] = policy;
        recovered[head] = tried.recovery[head].item<double>();
        selection.kept[head].copy_(tried.kept[head]);
      }
    }
    selection.metrics["recovery"] = to_tensor(recovered).mean().item<double>();
    selection.policy = std::make_shared<HybridCache>(chosen, kinds, n_sink, tokenizer);
    if (selection.policy->needs().weights) selection.state = layer.column_means().unsqueeze(2);
    return selection;
  }
};

const RegisterPress<FastGen> kFastGen{
    {.name = "fastgen",
     .summary = "Gives each head the cheapest policy whose kept entries receive enough of that "
                "head's attention.",
     .source = "arXiv 2310.01801, as Cold Compress's hybrid cache",
     .departures = {"If no policy covers enough of a head's attention, the head gets the last "
                    "policy, and not the first.",
                    "Shares are taken of the sample's own context.",
                    "Sinks are recognised by their position. A new token does not inherit the "
                    "attention history of the one that it overwrites.",
                    "A special token in the question or answer is kept like one in the context."},
     .example = "fastgen(min_recovery=0.5)"}};

}  // namespace
}  // namespace kvbench::presses
