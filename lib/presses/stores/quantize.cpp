#include "cache/quantized_store.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Quantize : Press {
  PressPtr press = make_press_from_call("none");
  int64_t bits = 4;
  std::string scheme = "slot";
  int64_t group_size = 32;
  int64_t residual = 32;

  void declare(PressParams& params) override {
    params.add_press(
        "press", press,
        "The press that evicts before the rest is quantised. With none, quantize takes no budget.");
    params.add("bits", bits, between(2, 8), "The bits for each number: 2, 4 or 8.");
    params.add("scheme", scheme, {"slot", "kivi"},
               "With slot, the entries at one index of all heads share a range. With kivi, keys "
               "are grouped by channel and values by token, and ranges are float16.");
    params.add("group_size", group_size, at_least(1), "How many numbers share a range under kivi.");
    params.add("residual", residual, at_least(0),
               "The number of newest tokens that stay exact under kivi.");
  }

  void validate() const override {
    if (8 % bits != 0) throw InputError("bits must be 2, 4 or 8, got {}", bits);
    if (press->parts().store_bits) throw InputError("{} is quantised already", press->spec());
  }

  void check(const model::Manifest& model, const Budget& budget) const override {
    const int64_t group = scheme == "kivi" ? std::min(group_size, model.head_dim) : 1;
    for (const int64_t divisor : {8 / bits, group}) {
      if (model.head_dim % divisor == 0) continue;
      throw InputError("{}: groups of {} do not divide the head width of {}", name(), divisor,
                       model.head_dim);
    }
    Press::check(model, budget);
  }

  void describe(Parts& parts) const override { parts.store_bits = bits; }

  [[nodiscard]] cache::Store store(int64_t head_dim) const {
    using cache::quantized;
    using Sharing = cache::Quantization::Sharing;
    if (scheme == "slot") return {quantized({.bits = bits}), quantized({.bits = bits})};
    return {.keys = quantized({bits, Sharing::kChannel, group_size, residual, at::kHalf}),
            .values = quantized(
                {bits, Sharing::kToken, std::min(group_size, head_dim), residual, at::kHalf})};
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = press->select(layer, budget);
    selection.store = store(layer.stored_keys().size(2));
    return selection;
  }
};

const RegisterPress<Quantize> kQuantize{
    {.name = "quantize",
     .summary = "Stores keys and values as packed codes. Compare it by bytes, not by ratio.",
     .source = "AnswerDotAI/cold-compress (slot); arXiv 2402.02750 (kivi)",
     .departures = {"An entry is quantised once, after the pass that brought it.",
                    "The bytes of the ranges are counted."},
     .example = "quantize(keydiff, bits=4)"}};

}  // namespace
}  // namespace kvbench::presses
