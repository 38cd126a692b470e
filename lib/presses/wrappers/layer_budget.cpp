#include "presses/wrappers/layer_pattern.h"

namespace kvbench::presses {
namespace {

// Cold Compress's lengths, growing with depth from about a fourteenth of `base` to twice it.
std::vector<int64_t> funnel(int64_t base, int64_t layers, int64_t most) {
  const double low = static_cast<double>(base) / 14;
  const double step = (2 * static_cast<double>(base) - low) / static_cast<double>(layers);
  const int64_t floor = std::min<int64_t>(256, base);
  std::vector<int64_t> lengths;
  int64_t raised = 0;
  int64_t not_raised = 0;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const int64_t exact = layer + 1 < layers
                              ? static_cast<int64_t>(low + static_cast<double>(layer) * step)
                              : 2 * base;
    const int64_t length = std::min((exact + 7) / 8 * 8, most);
    raised += std::max<int64_t>(0, floor - length);
    not_raised += length >= floor ? 1 : 0;
    lengths.push_back(length);
  }
  for (int64_t& length : lengths) length = std::max(floor, length - raised / not_raised);
  return lengths;
}

struct LayerBudget : Press, LayerPattern {
  PressPtr press;
  PressParams::WordOrList shape{"pyramid"};

  void declare(PressParams& params) override {
    params.add_press("press", press, "The press that runs in each layer.");
    params.add_word_or_list(
        "shape", shape, {"pyramid", "funnel"}, "positive weights",
        "With pyramid the budget shrinks with depth, and with funnel it grows. With a list, a "
        "layer gets the budget times its weight divided by the mean weight.");
    LayerPattern::declare(params);
  }

  [[nodiscard]] bool is(const char* word) const { return shape == PressParams::WordOrList{word}; }
  [[nodiscard]] bool is_weighted() const { return !is("pyramid") && !is("funnel"); }

  void validate() const override {
    if (const Parts inner = press->parts(); !inner.takes_budget || inner.reconcile) {
      throw InputError("{} takes no budget for a single layer", press->spec());
    }
    const auto is_weight = [](const auto& item) {
      return std::holds_alternative<double>(item) && std::get<double>(item) > 0;
    };
    if (is_weighted() && !std::ranges::all_of(shape, is_weight)) {
      throw InputError("every weight in shape must be a number above 0");
    }
  }

  [[nodiscard]] std::vector<int64_t> lengths(int64_t layers, int64_t context_tokens,
                                             const Budget& budget) const {
    const int64_t base = budget.capacity(context_tokens);
    std::vector<int64_t> lengths(layers, base);
    if (!budget.tokens && base == context_tokens) return lengths;
    if (!is_weighted()) {
      lengths = funnel(base, layers, budget.tokens ? 2 * base + 8 : context_tokens);
      if (is("pyramid")) std::ranges::reverse(lengths);
      return lengths;
    }
    double total = 0;
    for (const auto& weight : shape) total += std::get<double>(weight);
    for (int64_t layer = 0; layer < layers; ++layer) {
      const double weight = std::get<double>(shape[item_for(layer, layers, std::ssize(shape))]);
      // The last factor stops rounding from costing a token where the result is whole, as with
      // equal weights.
      const double scale = weight / total * static_cast<double>(shape.size()) * (1 + 1e-12);
      lengths[layer] = std::max<int64_t>(1, share_of(base, scale));
    }
    return lengths;
  }

  [[nodiscard]] Budget smallest(const model::Manifest& model, int64_t context_tokens,
                                const Budget& budget) const {
    return {.tokens = std::ranges::min(lengths(count_pressed(model), context_tokens, budget))};
  }

  void check(const model::Manifest& model, const Budget& budget) const override {
    require_divisor(name(), std::ssize(shape), model);
    press->check(model, budget.tokens ? smallest(model, model.context_limit, budget) : budget);
  }

  // All layers prefill the same tokens, so the smallest budget decides the chunks.
  void describe(Parts& parts) const override {
    if (!parts.chunked_prefill) return;
    parts.chunked_prefill = [this, inner = parts.chunked_prefill](const model::Manifest& model,
                                                                  int64_t tokens,
                                                                  const Budget& budget) {
      return inner(model, tokens, smallest(model, tokens, budget));
    };
  }

  [[nodiscard]] bool accepts_readers() const override { return true; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const LayerPlace& place = layer.place();
    return press->select(layer, {.tokens = lengths(place.pressed_layers, place.context_tokens,
                                                   budget)[place.pressed_index]});
  }
};

const RegisterPress<LayerBudget> kLayerBudget{
    {.name = "layer_budget",
     .summary = "Varies a press's budget with depth. The total is only near the budget, so read "
                "the measured ratio.",
     .source = "AnswerDotAI/cold-compress",
     .departures = {"A list holds weights, not lengths, so that it can be swept over budgets."},
     .example = "layer_budget(keydiff, shape=[3, 1])",
     .waives = {{Rule::kBudgetHeld, "a pyramid or funnel is rounded, and has a floor"}},
     .revision_on_unpressed = 2}};

}  // namespace
}  // namespace kvbench::presses
