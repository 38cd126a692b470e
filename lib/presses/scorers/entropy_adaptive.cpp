#include <cmath>

#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct EntropyAdaptive : Scorer {
  [[nodiscard]] Inputs reads() const override { return {.queries = true, .whole_context = true}; }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const Tensor sums = layer.column_sums().flatten(0, 1).sum(0).to(at::kDouble);
    const Tensor shares = sums.div(sums.sum());
    const double flatness =
        -shares.xlogy(shares).sum().item<double>() / std::log(std::max<int64_t>(layer.tokens(), 2));
    return {layer.column_means().to(at::kDouble).mul(1 + flatness / 2)};
  }
};

const RegisterPress<EntropyAdaptive> kEntropyAdaptive{
    {.name = "entropy_adaptive",
     .summary = "Scores as observed_attention does, and scales each layer's scores by the entropy "
                "of its attention.",
     .source = "NVIDIA/kvpress pull request 206",
     .departures = {"min_ratio and max_ratio, which the proposal never reads, are left out."},
     .warning = "a factor common to a layer changes no ranking, so this selects what "
                "observed_attention does; entropy_budget varies the budget instead"}};

}  // namespace
}  // namespace kvbench::presses
