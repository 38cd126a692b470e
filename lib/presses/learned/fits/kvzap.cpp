#include <ATen/ops/linalg_solve.h>

#include "presses/core/reconstruction.h"
#include "presses/learned/artefact.h"
#include "presses/learned/fits/fit.h"

namespace kvbench::presses {
namespace {

// A ridge regression in each layer, from the hidden state to the logarithm of KVzip+'s scores.
struct LinearKvZapFit : Fit {
  static constexpr double kPenalty = 1;      // scikit-learn's default, which the authors keep
  std::map<int64_t, RunningMoments> layers;  // of the hidden states joined with the targets

  void observe(LayerView& layer) override {
    const Tensor scores = Reconstruction{.normalized = true}.scores(layer);
    const Tensor targets = scores.clamp_min(std::numeric_limits<float>::min()).log().t();
    const Tensor rows = at::cat({layer.hidden(), targets}, 1);
    layers[layer.place().index].add(rows.slice(0, template_tokens(layer)));
  }

  [[nodiscard]] std::string save(const std::filesystem::path& folder,
                                 const model::Manifest& model) const override {
    const int64_t width = model.hidden_size;
    model::NamedTensors tensors;
    for (const auto& [index, rows] : layers) {
      const Tensor products = rows.centred_products().slice(0, 0, width);
      products.diagonal().add_(kPenalty);
      const Tensor weight =
          at::linalg_solve(products.slice(1, 0, width), products.slice(1, width)).t();
      const Tensor mean = rows.mean();
      tensors[in_layer(index, "weight")] = weight;
      tensors[in_layer(index, "bias")] =
          mean.slice(0, width).sub(weight.mv(mean.slice(0, 0, width)));
    }
    save_module(folder, tensors,
                fmt::format(R"("model_type": "kvzap", "input_dim": {}, "output_dim": {}, )"
                            R"("n_modules": {}, "hidden_dim": null)",
                            width, model.kv_heads, layers.size()));
    return "kvzap(path=";
  }
};

const RegisterFit<LinearKvZapFit> kLinearKvZapFit{"kvzap"};

}  // namespace
}  // namespace kvbench::presses
