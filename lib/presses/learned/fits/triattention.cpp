#include <fmt/format.h>

#include "model/source_exporter.h"
#include "presses/learned/fits/fit.h"
#include "presses/learned/query_centres.h"

namespace kvbench::presses {
namespace {

// The complex mean and the mean modulus of each head's queries before RoPE, over all tokens.
struct QueryCentresFit : Fit {
  std::map<int64_t, Tensor> sums;  // by layer
  int64_t tokens = 0;

  void observe(LayerView& layer) override {
    const Tensor sum = query_centres(layer).to(at::kCPU, at::kDouble).mul(layer.tokens());
    Tensor& total = sums[layer.place().index];
    total = total.defined() ? total.add(sum) : sum;
    if (layer.place().index == 0) tokens += layer.tokens();
  }

  [[nodiscard]] std::string save(const std::filesystem::path& folder,
                                 const model::Manifest& model) const override {
    std::vector<Tensor> layers;
    layers.reserve(sums.size());
    for (const auto& [index, sum] : sums) layers.push_back(sum.div(tokens));
    const Tensor means = at::stack(layers, 1);
    model::NamedTensors tensors;
    for (const char* name : kCentreNames) tensors.emplace(name, means[std::ssize(tensors)]);
    save_module(folder, tensors, fmt::format(R"("model_name": {:?})", model.source));
    // The authors' code reads only their own format.
    model::convert_artefact((folder / "model.safetensors").string(), "", folder / "stats.pt");
    return "triattention(path=";
  }
};

const RegisterFit<QueryCentresFit> kQueryCentresFit{"triattention"};

}  // namespace
}  // namespace kvbench::presses
