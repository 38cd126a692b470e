#include <cmath>

#include "base/utf8.h"
#include "presses/allocators/model_wide_press.h"
#include "presses/learned/artefact.h"

namespace kvbench::presses {
namespace {

// A gate is a tiny attention. A token's score is the weight of its own key in a softmax with some
// learned keys.
struct FastKvZip : ModelWidePress {
  int64_t n_sink = 4;
  int64_t window_size = 4096;
  double window_ratio = 0.02;
  Artefact gates;

  void declare(PressParams& params) override {
    ModelWidePress::declare(params);
    params.add("n_sink", n_sink, at_least(0), "The number of first tokens that are always kept.");
    params.add(
        "window_size", window_size, at_least(1),
        "The number of last tokens that are always kept, in a context of at least 32,000 tokens.");
    params.add("window_ratio", window_ratio, kUnitInterval,
               "The share of a shorter context that is always kept at its end.");
    gates.declare(params, "path", "A .pt file or a hub name. By default Jang-Hyun/Fast-KVzip.");
  }

  // The published gates of Gemma 3 are one for each full layer. Others are one for every layer.
  [[nodiscard]] bool has_gates_beyond(int64_t pressed_layers) const {
    return gates.has(in_layer(pressed_layers, "k_base"));
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    const int64_t heads = model.kv_heads;
    const int64_t group = model.query_heads / heads;
    gates.load(*this, model, "Jang-Hyun/Fast-KVzip",
               fmt::format("{}/q{}_dim16_sink16.pt", to_lower(checkpoint_name(model)), group));
    const int64_t pressed = count_pressed(model);
    const int64_t layers = has_gates_beyond(pressed) ? std::ssize(model.layers) : pressed;
    gates.require_layers(layers);
    for (int64_t layer = 0; layer < layers; ++layer) {
      const int64_t width = gates.require(in_layer(layer, "k_base"), {heads, 1, -1, -1})[3];
      gates.require(in_layer(layer, "q_proj.weight"), {heads * group * width, model.hidden_size});
      gates.require(in_layer(layer, "q_proj.bias"), {heads * group * width});
      gates.require(in_layer(layer, "k_proj.weight"), {heads * width, model.hidden_size});
      gates.require(in_layer(layer, "q_norm.weight"), {width});
      gates.require(in_layer(layer, "k_norm.weight"), {width});
      gates.require(in_layer(layer, "b"), {heads, 1, group});
    }
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const LayerPlace& place = layer.place();
    const int64_t gate = has_gates_beyond(place.pressed_layers) ? place.index : place.pressed_index;
    const auto weight = [&](std::string_view name) {
      return gates.get(in_layer(gate, name), layer.device());
    };
    const int64_t tokens = layer.tokens();
    const int64_t width = weight("k_base").size(3);
    // -> [heads, tokens, G or 1, width]
    const auto normalized = [&](const Tensor& rows, std::string_view gain) {
      const Tensor split = rows.view({tokens, layer.heads(), -1, width}).transpose(0, 1);
      return split.mul(split.square().mean(-1, true).add(1e-6).rsqrt()).mul(weight(gain));
    };
    const Tensor hidden = layer.hidden();
    const Tensor queries =
        normalized(weight("q_proj.bias").addmm(hidden, weight("q_proj.weight").t()),
                   "q_norm.weight")
            .div(std::sqrt(width));
    const Tensor keys = normalized(hidden.mm(weight("k_proj.weight").t()), "k_norm.weight");
    const Tensor own = queries.mul(keys).sum(-1).add(weight("b"));
    const Tensor others = queries.matmul(weight("k_base").mT()).logsumexp(-1);
    constexpr int64_t kLongContext = 32000;
    return {.values = own.sub(others).to(at::kDouble).sigmoid().mean(-1),
            .sinks = n_sink,
            .recent = tokens < kLongContext ? std::max<int64_t>(1, share_of(tokens, window_ratio))
                                            : window_size};
  }
};

const RegisterPress<FastKvZip> kFastKvZip{
    {.name = "fastkvzip",
     .summary = "Keeps what learned gates expect kvzip to keep. All heads and layers compete for "
                "one budget.",
     .source = "arXiv 2601.17668",
     .departures = {"Entries are really freed, where kvpress masks them.",
                    "The gates run in float32, whatever their type."},
     .example = "fastkvzip(path=./learned/gates.pt)",
     .waives = {{Rule::kNoEmptyHead, "only its pinned tokens are sure to stay in a head"}}}};

}  // namespace
}  // namespace kvbench::presses
