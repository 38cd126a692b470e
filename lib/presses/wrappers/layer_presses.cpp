#include "presses/wrappers/layer_pattern.h"

namespace kvbench::presses {
namespace {

struct LayerPresses : Press, LayerPattern {
  std::vector<PressPtr> presses;

  void declare(PressParams& params) override {
    params.add_presses(
        "presses", presses,
        "The presses for the layers. Their number must divide the number of pressed layers.");
    LayerPattern::declare(params);
  }

  void validate() const override {
    for (const PressPtr& press : presses) {
      if (const Parts inner = press->parts(); inner.reconcile || inner.needs_own_prefill()) {
        throw InputError("{} acts on all layers together, so it cannot have only some",
                         press->spec());
      }
    }
  }

  void check(const model::Manifest& model, const Budget& budget) const override {
    require_divisor(name(), std::ssize(presses), model);
    Press::check(model, budget);
  }

  void describe(Parts& parts) const override {
    if (!parts.policy) return;
    parts.policy->renumbers_positions = std::ranges::all_of(presses, [](const PressPtr& press) {
      return press->parts().policy.value_or(PolicyInfo{}).renumbers_positions;
    });
  }

  [[nodiscard]] bool accepts_readers() const override { return true; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const LayerPlace& place = layer.place();
    return presses[item_for(place.pressed_index, place.pressed_layers, std::ssize(presses))]
        ->select(layer, budget);
  }
};

const RegisterPress<LayerPresses> kLayerPresses{
    {.name = "layer_presses",
     .summary = "Gives different layers different presses.",
     .source = "AnswerDotAI/cold-compress",
     .example = "layer_presses([snapkv, keydiff])",
     .revision_on_unpressed = 2}};

}  // namespace
}  // namespace kvbench::presses
