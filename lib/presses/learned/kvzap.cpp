#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>

#include "presses/learned/artefact.h"

namespace kvbench::presses {
namespace {

// A small network in each layer predicts the logarithm of KVzip+'s score from the hidden state.
struct KvZap : Scorer {
  std::string model_type = "mlp";
  Artefact network{"model.safetensors"};

  void declare(PressParams& params) override {
    params.add("model_type", model_type, Choices{"mlp", "linear"},
               "Which of the published networks is used.");
    network.declare(params, "path",
                    "A file, folder or hub name with a network of either type, or what `kvbench "
                    "calibrate` wrote. By default nvidia/KVzap-TYPE-MODEL.");
  }

  [[nodiscard]] Inputs reads() const override { return {.hidden = true, .every_row = true}; }
  [[nodiscard]] bool is_linear() const { return network.has(in_layer(0, "weight")); }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    network.load(*this, model,
                 fmt::format("nvidia/KVzap-{}-{}", model_type, checkpoint_name(model)));
    network.require_layers(std::ssize(model.layers));
    for (int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
      const auto require = [&](const std::string& part, int64_t inputs, int64_t outputs) {
        outputs = network.require(in_layer(layer, part + "weight"), {outputs, inputs})[0];
        return network.require(in_layer(layer, part + "bias"), {outputs})[0];
      };
      if (is_linear()) {
        require("", model.hidden_size, model.kv_heads);
      } else {
        require("2.", require("0.", model.hidden_size, -1), model.kv_heads);
      }
    }
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const auto linear = [&](const std::string& part, const Tensor& input) {
      const std::string name = in_layer(layer.place().index, part);
      return at::linear(input, network.get(name + "weight", layer.device()),
                        network.get(name + "bias", layer.device()));
    };
    const Tensor hidden = layer.hidden();
    return {(is_linear() ? linear("", hidden) : linear("2.", at::gelu(linear("0.", hidden))))
                .t()
                .contiguous()};
  }
};

const RegisterPress<KvZap> kKvZap{
    {.name = "kvzap",
     .summary = "Keeps what a small learned network expects KVzip+ to keep. The paper's method is "
                "dms(kvzap).",
     .source = "arXiv 2601.07891",
     .departures = {"The network runs in float32, whatever the model's type."},
     .example = "kvzap(path=./learned/kvzap)"}};

}  // namespace
}  // namespace kvbench::presses
