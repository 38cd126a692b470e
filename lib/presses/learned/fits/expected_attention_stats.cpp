#include <fmt/format.h>

#include "presses/learned/fits/fit.h"

namespace kvbench::presses {
namespace {

// The mean and covariance of each head's queries before RoPE, leaving out those of the sinks.
struct QueryStatisticsFit : Fit {
  static constexpr int64_t kSinks = 4;
  std::map<int64_t, RunningMoments> layers;
  int64_t texts = 0;
  int64_t tokens = 0;

  void observe(LayerView& layer) override {
    layers[layer.place().index].add(layer.raw_queries().flatten(0, 1).slice(1, kSinks));
    if (layer.place().index == 0) ++texts;
    tokens = layer.tokens();
  }

  [[nodiscard]] std::string save(const std::filesystem::path& folder,
                                 const model::Manifest& model) const override {
    std::vector<Tensor> means;
    std::vector<Tensor> covariances;
    for (const auto& [index, queries] : layers) {
      means.push_back(queries.mean());
      covariances.push_back(queries.centred_products().div(queries.count() - 1));
    }
    save_module(
        folder, {{"query_mean", at::stack(means)}, {"query_cov", at::stack(covariances)}},
        fmt::format(R"("num_layers": {}, "num_heads": {}, "head_dim": {}, "model_name": {:?}, )"
                    R"("dataset_name": "", "num_samples": {}, "sample_seq_len": {}, "n_sink": {})",
                    layers.size(), model.query_heads, model.head_dim, model.source, texts, tokens,
                    kSinks));
    return "expected_attention_stats(stats_folder=";
  }
};

const RegisterFit<QueryStatisticsFit> kQueryStatisticsFit{"expected_attention_stats"};

}  // namespace
}  // namespace kvbench::presses
