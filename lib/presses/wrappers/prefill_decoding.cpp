#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct PrefillDecoding : Press {
  PressPtr prefilling_press;
  PressPtr decoding_press;

  void declare(PressParams& params) override {
    params.add_press("prefilling_press", prefilling_press, "The press that compresses the context.",
                     true);
    params.add_press("decoding_press", decoding_press,
                     "The press that evicts while decoding: decoding, ratio_decoding or cam.",
                     true);
  }

  void validate() const override {
    if (!prefilling_press && !decoding_press) {
      throw InputError("needs prefilling_press, decoding_press or both");
    }
    if (prefilling_press && prefilling_press->parts().chunked_prefill) {
      throw InputError("prefilling_press {} evicts during its own prefill, so no other can follow",
                       prefilling_press->name());
    }
    if (prefilling_press && prefilling_press->parts().policy) {
      throw InputError("prefilling_press {} evicts while decoding itself",
                       prefilling_press->name());
    }
    if (!decoding_press) return;
    if (prefilling_press && prefilling_press->parts().low_rank) {
      throw InputError("{} stores factors, from which no entry can be evicted",
                       prefilling_press->name());
    }
    const PolicyInfo policy = decoding_press->parts().policy.value_or(PolicyInfo{});
    if (!policy.is_whole_press) {
      throw InputError("decoding_press must be decoding, ratio_decoding or cam, got {}",
                       decoding_press->name());
    }
    if (prefilling_press && prefilling_press->parts().uneven_heads && policy.needs_even_heads) {
      throw InputError("{} keeps the same slots in all heads, and {} leaves them uneven",
                       decoding_press->name(), prefilling_press->name());
    }
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection =
        prefilling_press ? prefilling_press->select(layer, budget) : keep_all(layer);
    if (decoding_press) selection.policy = decoding_press->select(layer, budget).policy;
    return selection;
  }
};

const RegisterPress<PrefillDecoding> kPrefillDecoding{
    {.name = "prefill_decoding",
     .summary =
         "Runs one press on the context and another while decoding. Both get the cell's budget.",
     .source = "kvpress's PrefillDecodingPress",
     .departures = {"It has the departures of the press decoding.",
                    "prefilling_press may leave heads of different lengths."},
     .example = "prefill_decoding(snapkv, decoding(keydiff, compression_interval=4))"}};

}  // namespace
}  // namespace kvbench::presses
