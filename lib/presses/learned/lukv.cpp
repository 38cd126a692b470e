#include <cmath>

#include "presses/learned/artefact.h"

namespace kvbench::presses {
namespace {

constexpr int64_t kPercents = 99;  // the table has a row for each ratio from 0.01 to 0.99

// Rounds each head's ideal count down, and gives what is left to the largest remainders.
Tensor apportion(const Tensor& ideal, int64_t tokens) {
  const int64_t heads = ideal.size(0);
  const Tensor counts = ideal.floor();
  const Tensor left = ideal.sum().round().clamp(heads, heads * tokens).sub(counts.sum());
  return counts.add(rank_descending(ideal.sub(counts)).lt(left)).clamp(1, tokens);
}

struct LuKv : Press {
  ScorerPtr press = make_scorer_from_call("expected_attention(epsilon=0.02)");
  int64_t sink = 4;
  int64_t window = 1;
  Artefact curves;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer that ranks the tokens of each head.");
    params.add("sink", sink, at_least(0), "The number of first tokens that are always kept.");
    params.add("window", window, at_least(0), "The number of last tokens that are always kept.");
    curves.declare(
        params, "path",
        "A .npy file or its address: the share that each head loses, [99, layers, heads]. "
        "By default it is the authors' table for Llama-3.1-8B-Instruct, on GitHub.");
  }

  void describe(Parts& parts) const override { parts.uneven_heads = true; }

  void check(const model::Manifest& model, const Budget& budget) const override {
    Press::check(model, budget);
    const bool is_published =
        model.source == "meta-llama/Llama-3.1-8B-Instruct" && press->name() == "expected_attention";
    curves.load(*this, model,
                is_published
                    ? "https://raw.githubusercontent.com/baidu-baige/LU-KV/main/evaluation/"
                      "curve_data/llama-3.1-8b/ea_0.02_sink4_win1_llama_avg_ratio.npy"
                    : "");
    curves.require("table", {kPercents, std::ssize(model.layers), model.kv_heads});
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t tokens = layer.tokens();
    if (budget.kept(tokens) == tokens) return keep_all(layer);
    const auto percent = static_cast<int64_t>(std::nearbyint(100 * budget.evicted_share(tokens)));
    const Tensor by_layer =
        curves.get("table", layer.device())[std::clamp<int64_t>(percent, 1, kPercents) - 1];
    const Tensor ideal = by_layer[layer.place().index].neg().add(1).clamp(0, 1).mul(tokens);
    const Ranking ranking({press->plain_scores(layer, budget), sink, window}, layer.heads());
    return {.kept = ranking.ranks.lt(apportion(ideal, tokens).unsqueeze(1)),
            .ranks = ranking.ranks};
  }
};

const RegisterPress<LuKv> kLuKv{
    {.name = "lukv",
     .summary = "Gives each head the share of the budget that a learned table sets for the ratio.",
     .source = "arXiv 2602.08585",
     .departures = {"Entries are really freed, where kvpress masks them."},
     .example = "lukv(path=./learned/curves.npy)",
     .waives = {{Rule::kBudgetHeld, "its table decides the counts, for whole percents"}}}};

}  // namespace
}  // namespace kvbench::presses
