#include <bit>

#include "cache/codec_store.h"
#include "cache/quantized_store.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

// How the keys are stored, or how the values are.
struct Scheme {
  std::string name;
  int64_t bits;
  bool of_keys;

  [[nodiscard]] bool shares_ranges() const { return name == "slot" || name == "kivi"; }
  [[nodiscard]] bool reads_bits() const { return shares_ranges() || name == "turboquant"; }

  [[nodiscard]] kernels::Codec codec(int64_t head_dim) const {
    using enum kernels::Codec::Format;
    const std::map<std::string, kernels::Codec::Format> formats{
        {"fp8", kFp8},
        {"q8_0", kQ8},
        {"q4_0", kQ4},
        {"nvfp4", kNvfp4},
        {"turboquant", of_keys ? kLevels : kRange}};
    return {formats.at(name), head_dim, bits};
  }

  void validate() const {
    const char* parameter = of_keys ? "bits" : "value_bits";
    if (shares_ranges() && 8 % bits != 0) {
      throw InputError("{} must be 2, 4 or 8, got {}", parameter, bits);
    }
    if (name == "turboquant" && bits != 3 && bits != 4) {
      throw InputError("{} must be 3 or 4 for turboquant, got {}", parameter, bits);
    }
  }
};

struct Quantize : Press {
  PressPtr press = make_press_from_call("none");
  int64_t bits = 4;
  std::string scheme = "slot";
  int64_t group_size = 32;
  int64_t residual = 32;
  std::optional<std::string> value_scheme;
  std::optional<int64_t> value_bits;
  bool rotate = false;
  std::string prefill = "exact";
  int64_t boundary_layers = 0;

  void declare(PressParams& params) override {
    Choices schemes{"slot", "kivi", "fp8", "q8_0", "q4_0", "nvfp4", "turboquant"};
    params.add_press(
        "press", press,
        "The press that evicts before the rest is quantised. With none, quantize takes no budget.");
    params.add("bits", bits, between(2, 8),
               "The bits for each number: 2, 4 or 8 under slot and kivi, and 3 or 4 under "
               "turboquant. The other schemes have their own.");
    params.add("scheme", scheme, schemes,
               "With slot, the entries at one index of all heads share a range. With kivi, keys "
               "are grouped by channel and values by token, and ranges are float16. fp8, nvfp4 and "
               "turboquant are formats of vLLM, and q8_0 and q4_0 are formats of llama.cpp.");
    params.add("group_size", group_size, at_least(1), "How many numbers share a range under kivi.");
    params.add("residual", residual, at_least(0),
               "The number of newest tokens that stay exact under kivi.");
    schemes.emplace_back("none");
    params.add(
        "value_scheme", value_scheme, schemes,
        "The scheme of the values, if it is not that of the keys. With none they stay exact.");
    params.add("value_bits", value_bits, between(2, 8),
               "The bits of the values, if they are not those of the keys.");
    params.add(
        "rotate", rotate,
        "Whether a Hadamard matrix spreads each vector's large channels before it is coded.");
    params.add("prefill", prefill, {"exact", "coded"},
               "With exact, an entry is coded after the pass that brings it. With coded, no query "
               "ever reads an exact entry, and the cell needs a prefill of its own.");
    params.add("boundary_layers", boundary_layers, at_least(0),
               "The number of layers at each end of the model that stay exact.");
  }

  void normalize() override {
    if (value_scheme == scheme) value_scheme.reset();
    if (value_bits == bits) value_bits.reset();
  }

  // That of the keys, and then that of the values unless they stay exact.
  [[nodiscard]] std::vector<Scheme> schemes() const {
    std::vector<Scheme> all{{scheme, bits, true}};
    if (value_scheme != "none") {
      all.push_back({value_scheme.value_or(scheme), value_bits.value_or(bits), false});
    }
    return all;
  }

  void validate() const override {
    for (const Scheme& one : schemes()) {
      one.validate();
      if (one.name == "kivi" && prefill == "coded") {
        throw InputError("prefill=coded cannot use kivi, whose ranges span later tokens");
      }
    }
    const Parts inner = press->parts();
    if (inner.store_bits) throw InputError("{} is quantised already", press->spec());
    if (inner.low_rank) {
      throw InputError("{} stores factors, and has no entries to quantise", press->spec());
    }
  }

  [[nodiscard]] std::string warning() const override {
    const std::vector<Scheme> all = schemes();
    const bool values_read_bits = all.size() > 1 && all[1].reads_bits();
    if (value_bits && !values_read_bits) return "value_bits has no effect on these values";
    const bool is_read = all[0].reads_bits() || (values_read_bits && !value_bits);
    return bits == 4 || is_read ? "" : fmt::format("bits has no effect under {}", scheme);
  }

  void check(const model::Manifest& model, const Budget& budget) const override {
    const int64_t width = model.head_dim;
    const auto require_divisor = [&](const std::string& units, int64_t size) {
      if (width % size == 0) return;
      throw InputError("{}: {} of {} do not divide the head width of {}", name(), units, size,
                       width);
    };
    for (const Scheme& one : schemes()) {
      if (one.name == "slot" && prefill == "coded" && budget.is_in_bytes()) {
        throw InputError(
            "{}: a byte budget cannot bound slot with prefill=coded, whose ranges take more bytes "
            "the more the heads differ in what they keep",
            name());
      }
      if (one.shares_ranges()) {
        require_divisor("groups", 8 / one.bits);
        if (one.name == "kivi") require_divisor("groups", std::min(group_size, width));
      } else {
        require_divisor(one.name + "'s blocks", one.codec(width).block);
      }
    }
    if (scheme == "turboquant" && !std::has_single_bit(static_cast<uint64_t>(width))) {
      throw InputError("{}: turboquant's keys need a head width that is a power of two, got {}",
                       name(), width);
    }
    Press::check(model, budget);
  }

  void describe(Parts& parts) const override {
    for (const Scheme& one : schemes()) {
      const int64_t own = one.shares_ranges() ? one.bits : one.codec(1).bits;
      parts.store_bits = std::min(own, parts.store_bits.value_or(own));
    }
    if (prefill == "coded") parts.prefill_store = std::bind_front(&Quantize::store, this);
  }

  // The size of the blocks that the Hadamard matrix turns. A size of 1 changes nothing.
  [[nodiscard]] int64_t rotation(const Scheme& one, int64_t head_dim) const {
    if (one.of_keys && one.name == "turboquant") return head_dim;
    if (!rotate) return 1;
    const int64_t largest = int64_t{1} << std::countr_zero(static_cast<uint64_t>(head_dim));
    return one.of_keys ? largest : std::min<int64_t>(largest, 64);
  }

  [[nodiscard]] cache::Coding coding(const Scheme& one, int64_t head_dim) const {
    using Sharing = cache::Quantization::Sharing;
    const int64_t turned = rotation(one, head_dim);
    if (one.name == "slot") return cache::quantized({.bits = one.bits, .rotation = turned});
    if (one.name != "kivi") return cache::encoded(one.codec(head_dim), turned);
    return cache::quantized({one.bits, one.of_keys ? Sharing::kChannel : Sharing::kToken,
                             one.of_keys ? group_size : std::min(group_size, head_dim), residual,
                             at::kHalf, turned});
  }

  [[nodiscard]] std::optional<cache::Store> store(const LayerPlace& place, int64_t head_dim) const {
    if (std::min(place.index, place.layers - 1 - place.index) < boundary_layers) return {};
    cache::Store store{.codes_at_once = prefill == "coded"};
    for (const Scheme& one : schemes()) {
      (one.of_keys ? store.keys : store.values) = coding(one, head_dim);
    }
    return store;
  }

  [[nodiscard]] bool accepts_readers() const override { return true; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = press->select(layer, budget);
    selection.store = store(layer.place(), layer.stored_keys().size(2));
    return selection;
  }
};

const RegisterPress<Quantize> kQuantize{
    {.name = "quantize",
     .summary = "Stores keys and values as packed codes. Compare it by bytes, not by ratio.",
     .source = "AnswerDotAI/cold-compress (slot); arXiv 2402.02750 (kivi); vLLM 0.36.0 (fp8, "
               "nvfp4, turboquant); llama.cpp (q8_0, q4_0)",
     .departures =
         {"An entry is quantised once. By default that is after the pass that brought it.",
          "The bytes of the ranges are counted.",
          "fp8 and nvfp4 load no scales from a checkpoint."},
     .example = "quantize(keydiff, bits=4)"}};

}  // namespace
}  // namespace kvbench::presses
