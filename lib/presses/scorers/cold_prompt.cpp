#include "kernels/rows.h"
#include "presses/core/cold_options.h"
#include "presses/core/smoothing.h"

namespace kvbench::presses {
namespace {

struct ColdPrompt : Scorer, ColdOptions {
  int64_t window_size = 16;
  int64_t kernel_size = 5;

  void declare(PressParams& params) override {
    ColdOptions::declare(params);
    params.add("window_size", window_size, at_least(1),
               "The number of last tokens whose attention heavy_hitter scores by. They are never "
               "evicted.");
    params.add("kernel_size", kernel_size, between(1, 4095),
               "The width of the moving mean over heavy_hitter's scores. It must be odd.");
  }

  void validate() const override { require_odd_kernel(kernel_size); }
  [[nodiscard]] Inputs reads() const override { return {.queries = strategy == "heavy_hitter"}; }

  [[nodiscard]] int64_t protected_recent() const {
    if (strategy == "recent_global") return 0;
    return strategy == "heavy_hitter" ? window_size : n_recent;
  }

  void check_budget(int64_t budget) const {
    require_room(name(), budget, protected_recent(), strategy == "recent_global");
  }

  void check(const model::Manifest& /*model*/, const Budget& budget) const override {
    if (budget.tokens) check_budget(*budget.tokens);
    if (strategy == "full" && budget.ratio.value_or(0) > 0) {
      throw InputError("{}: the strategy full needs a ratio of 0, got {}", name(), *budget.ratio);
    }
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t count = budget.kept(layer.tokens());
    if (count == layer.tokens()) return keep_all(layer);
    if (strategy == "full") {
      throw RunError("{}: the strategy full keeps all {} tokens, and the budget is {}", name(),
                     layer.tokens(), count);
    }
    check_budget(count);
    return Scorer::select(layer, budget);
  }

  [[nodiscard]] Tensor priorities(LayerView& layer) const {
    if (strategy == "l2") return kernels::norms(layer.stored_keys()).neg();
    if (strategy == "heavy_hitter") {
      const Tensor votes = layer.window_attention(window_size).flatten(1, 2).mean(1);
      return smooth(votes, kernel_size, Edges::kLeftOut);
    }
    if (strategy == "random") {
      Random random = layer.random(*this);
      return draw_uniform(random, layer.tokens(), layer.device()).unsqueeze(0);
    }
    const Tensor index = layer.indices().unsqueeze(0).to(at::kDouble);
    return strategy == "keep_it_odd" ? index.add(index.remainder(2), layer.tokens()) : index;
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    if (strategy == "full") throw RunError("{}: the strategy full gives no scores", name());
    return {.values = priorities(layer), .sinks = n_sink, .recent = protected_recent()};
  }
};

const RegisterPress<ColdPrompt> kColdPrompt{
    {.name = "cold_prompt",
     .summary = "Compresses the context as Cold Compress does. The strategies l2 and heavy_hitter "
                "choose separately for each head.",
     .source = "AnswerDotAI/cold-compress",
     .departures = {"A ratio is taken of the sample's own context, and the count is not rounded to "
                    "a multiple of 8.",
                    "A budget below the protected tokens is refused."}}};

}  // namespace
}  // namespace kvbench::presses
