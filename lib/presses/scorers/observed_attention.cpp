#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct ObservedAttention : Scorer {
  [[nodiscard]] Inputs reads() const override { return {.queries = true, .whole_context = true}; }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    return {layer.column_means()};
  }
};

const RegisterPress<ObservedAttention> kObservedAttention{
    {.name = "observed_attention",
     .summary = "Keeps the tokens with the highest mean attention during prefill.",
     .source = "kvpress's ObservedAttentionPress, after arXiv 2306.14048",
     .departures = {"Sums and divisors are float32 also when the model is bfloat16."}}};

}  // namespace
}  // namespace kvbench::presses
