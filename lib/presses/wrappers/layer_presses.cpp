#include "presses/wrappers/layer_pattern.h"

namespace kvbench::presses {
namespace {

struct LayerPresses : Press, LayerPattern {
  std::vector<PressPtr> presses;

  void declare(PressParams& params) override {
    params.add_presses("presses", presses, "Their number must divide that of the pressed layers.");
    LayerPattern::declare(params);
  }

  void validate() const override {
    for (const PressPtr& press : presses) {
      if (press->traits().spans_layers || press->traits().feeds_context) {
        throw InputError("{} acts on all layers together, so it cannot have only some",
                         press->spec());
      }
    }
  }

  void check(const model::Manifest& model, const Budget& budget) const override {
    require_divisor(name(), std::ssize(presses), model);
    Press::check(model, budget);
  }

  [[nodiscard]] PressTraits traits() const override {
    PressTraits merged = Press::traits();
    merged.renumbers_positions = std::ranges::all_of(
        presses, [](const PressPtr& press) { return press->traits().renumbers_positions; });
    return merged;
  }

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
