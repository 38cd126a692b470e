#include <cmath>

#include "presses/core/smoothing.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct PyramidKv : Press {
  int64_t window_size = 64;
  int64_t kernel_size = 5;
  double beta = 20;

  void declare(PressParams& params) override {
    params.add("window_size", window_size, at_least(1),
               "The window_size of snapkv, which gives the scores.");
    params.add("kernel_size", kernel_size, between(1, 4095), "The kernel_size of snapkv.");
    params.add("beta", beta, at_least(1),
               "The budget divided by the count that the last layer keeps.");
  }

  void validate() const override { require_odd_kernel(kernel_size); }

  // The operations are in kvpress's order, since that decides which way a count of x.5 is rounded.
  [[nodiscard]] double count_for(const LayerView& layer, const Budget& budget) const {
    const auto tokens = static_cast<double>(layer.tokens());
    const auto window = static_cast<double>(window_size);
    const double mean = (window + budget.exact_kept(layer.tokens())) - window;
    double low = mean / beta;
    double high = 2 * mean - low;
    if (high >= tokens - window) {
      high = tokens - window;
      low = 2 * mean - high;
    }
    if (high < low || low < window) return std::max(1.0, budget.exact_kept(layer.tokens()));
    const auto steps = static_cast<double>(std::max<int64_t>(1, layer.place().pressed_layers - 1));
    return high - static_cast<double>(layer.place().pressed_index) * ((high - low) / steps);
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const ScorerPtr snapkv =
        make_scorer_from_call(fmt::format("snapkv({}, {})", window_size, kernel_size));
    try {
      return snapkv->select(layer, {.tokens = std::llrint(count_for(layer, budget))});
    } catch (const RunError& error) {
      throw RunError("{}: {}", name(), error.what());
    }
  }
};

const RegisterPress<PyramidKv> kPyramidKv{
    {.name = "pyramidkv",
     .summary =
         "Works like snapkv, with counts that fall from the first layer to the last. As in "
         "kvpress, all layers keep the same count once the budget is below beta times window_size.",
     .source = "arXiv 2406.02069",
     .departures = {"It runs without flash attention, where kvpress fails.",
                    "Wrappers refuse it; in kvpress they take snapkv's scores and drop the "
                    "pyramid.",
                    "On Gemma 3 the pyramid spans the pressed layers. kvpress's spans all, and "
                    "misses the budget."},
     .example = "pyramidkv(window_size=16, beta=4)",
     .revision_on_unpressed = 2}};

}  // namespace
}  // namespace kvbench::presses
