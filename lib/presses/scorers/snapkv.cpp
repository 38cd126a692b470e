#include "presses/core/smoothing.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct SnapKv : Scorer {
  int64_t window_size = 64;
  int64_t kernel_size = 5;

  void declare(PressParams& params) override {
    params.add("window_size", window_size, at_least(1),
               "The number of last tokens whose attention gives the scores. They are always kept.");
    params.add("kernel_size", kernel_size, between(1, 4095),
               "The width of the moving mean over the scores. It must be odd.");
  }

  void validate() const override { require_odd_kernel(kernel_size); }
  [[nodiscard]] Inputs reads() const override {
    return {.queries = true, .floor = {window_size, "window_size"}};
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    require_enough_tokens(layer);
    const Tensor votes = layer.window_attention(window_size).mean(2).slice(2, 0, -window_size);
    const Tensor earlier = smooth(votes, kernel_size, Edges::kZeros).mean(1);
    return {.values = at::cat({earlier, earlier.new_zeros({layer.heads(), window_size})}, 1),
            .recent = window_size};
  }
};

const RegisterPress<SnapKv> kSnapKv{
    {.name = "snapkv",
     .summary = "Keeps the stretches of tokens that the last tokens attend to most.",
     .source = "arXiv 2404.14469",
     .departures = {"While decoding, each query keeps its own position, and fewer than "
                    "window_size queries suffice."}}};

}  // namespace
}  // namespace kvbench::presses
