#include <ATen/ops/linalg_eigh.h>
#include <fmt/format.h>

#include "presses/learned/fits/fit.h"

namespace kvbench::presses {
namespace {

// A query head's direction is the first right singular vector of its queries after RoPE, on the
// side of their mean. The filter is minus the mean direction of the group.
struct QFilterFit : Fit {
  std::map<int64_t, RunningMoments> layers;

  void observe(LayerView& layer) override { layers[layer.place().index].add(layer.queries()); }

  [[nodiscard]] std::string save(const std::filesystem::path& folder,
                                 const model::Manifest& model) const override {
    std::vector<Tensor> filters;
    for (const auto& [index, queries] : layers) {
      const Tensor direction = std::get<1>(at::linalg_eigh(queries.products())).select(-1, -1);
      const Tensor side = direction.mul(queries.mean()).sum(-1, /*keepdim=*/true).sign();
      filters.push_back(direction.mul(side).mean(1).neg());
    }
    save_module(folder, {{"q_filters", at::stack(filters)}},
                fmt::format(R"("num_layers": {}, "num_kv_heads": {}, "kv_head_dim": {})",
                            layers.size(), model.kv_heads, model.head_dim));
    return "qfilter(path=";
  }
};

const RegisterFit<QFilterFit> kQFilterFit{"qfilter"};

}  // namespace
}  // namespace kvbench::presses
