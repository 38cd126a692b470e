#include "presses/decode/periodic_press.h"

namespace kvbench::presses {
namespace {

struct PrefillDecoding : Press {
  PressPtr prefilling_press;
  PressPtr decoding_press;

  void declare(PressParams& params) override {
    params.add_press("prefilling_press", prefilling_press, "Acts on the context.", true);
    params.add_press("decoding_press", decoding_press, "decoding, ratio_decoding or cam.", true);
  }

  void validate() const override {
    if (!prefilling_press && !decoding_press) {
      throw InputError("needs prefilling_press, decoding_press or both");
    }
    if (prefilling_press && prefilling_press->traits().evicts_while_decoding) {
      throw InputError("prefilling_press {} evicts while decoding itself",
                       prefilling_press->name());
    }
    if (!decoding_press) return;
    const auto* periodic = dynamic_cast<const PeriodicPress*>(decoding_press.get());
    if (periodic == nullptr) {
      throw InputError("decoding_press must be decoding, ratio_decoding or cam, got {}",
                       decoding_press->name());
    }
    if (prefilling_press && prefilling_press->traits().uneven_heads &&
        !periodic->takes_uneven_heads()) {
      throw InputError("{} keeps the same slots in all heads, and {} leaves them uneven",
                       periodic->name(), prefilling_press->name());
    }
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection =
        prefilling_press ? prefilling_press->select(layer, budget) : keep_all(layer);
    if (decoding_press) selection.policy = decoding_press->select(layer, budget).policy;
    return selection;
  }

  void reconcile(std::span<Selection> layers, const Budget& budget) const override {
    if (prefilling_press) prefilling_press->reconcile(layers, budget);
  }
};

const RegisterPress<PrefillDecoding> kPrefillDecoding{
    {.name = "prefill_decoding",
     .summary = "One press for the context, and another while decoding. Both get the budget.",
     .source = "kvpress's PrefillDecodingPress",
     .departures = {"Those of decoding.", "A press with uneven heads may come first."},
     .example = "prefill_decoding(snapkv, decoding(keydiff, compression_interval=4))"}};

}  // namespace
}  // namespace kvbench::presses
