#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Tova : Scorer {
  [[nodiscard]] Inputs reads() const override { return {.queries = true}; }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const Tensor by_query_head = layer.window_attention(1).flatten(0, 2);
    return {.values = by_query_head.mean(0, /*keepdim=*/true), .recent = 1};
  }
};

const RegisterPress<Tova> kTova{
    {.name = "tova",
     .summary = "Keeps what the last token attends to most, the same in every head.",
     .source = "arXiv 2401.06104"}};

}  // namespace
}  // namespace kvbench::presses
