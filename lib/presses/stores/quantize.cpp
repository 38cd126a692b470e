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
    params.add_press("press", press, "What evicts first. With none, this is one cell.");
    params.add("bits", bits, between(2, 8), "2, 4 or 8 for each number.");
    params.add("scheme", scheme, {"slot", "kivi"},
               "slot: one range for a slot across all heads. kivi: keys by channel, values by "
               "token, with float16 ranges.");
    params.add("group_size", group_size, at_least(1), "For kivi: numbers that share a range.");
    params.add("residual", residual, at_least(0), "For kivi: the newest tokens, which stay exact.");
  }

  void validate() const override {
    if (8 % bits != 0) throw InputError("bits must be 2, 4 or 8, got {}", bits);
    if (press->traits().quantizes) throw InputError("{} is quantised already", press->spec());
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

  [[nodiscard]] PressTraits traits() const override {
    PressTraits merged = Press::traits();
    merged.quantizes = true;
    merged.least_bits = bits;
    return merged;
  }

  [[nodiscard]] cache::StorageFormat format(int64_t head_dim) const {
    using Sharing = cache::Quantization::Sharing;
    if (scheme == "slot") return {.keys = {.bits = bits}, .values = {.bits = bits}};
    return {.keys = {bits, Sharing::kChannel, group_size, residual, at::kHalf},
            .values = {bits, Sharing::kToken, std::min(group_size, head_dim), residual, at::kHalf}};
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = press->select(layer, budget);
    selection.storage = format(layer.stored_keys().size(2));
    return selection;
  }

  void reconcile(std::span<Selection> layers, const Budget& budget) const override {
    press->reconcile(layers, budget);
  }
};

const RegisterPress<Quantize> kQuantize{
    {.name = "quantize",
     .summary = "Stores keys and values as packed codes. Compare it by bytes, not by ratio.",
     .source = "AnswerDotAI/cold-compress (slot); arXiv 2402.02750 (kivi)",
     .departures = {"An entry is quantised once, after the pass that brought it.",
                    "Ranges count as bytes."},
     .example = "quantize(keydiff, bits=4)"}};

}  // namespace
}  // namespace kvbench::presses
