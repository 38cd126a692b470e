#include "presses/core/expected_attention.h"
#include "presses/learned/artefact.h"

namespace kvbench::presses {
namespace {

struct ExpectedAttentionStats : ExpectedAttentionScorer {
  int64_t sample_seq_len = 1000;
  int64_t num_samples = 100;
  std::string dataset_name = "kmfoda/booksum";
  Artefact stats{"model.safetensors"};

  void declare(PressParams& params) override {
    ExpectedAttentionScorer::declare(params);
    constexpr std::string_view kHelp = "Part of the name of the published statistics.";
    params.add("sample_seq_len", sample_seq_len, at_least(1), kHelp);
    params.add("num_samples", num_samples, at_least(1), kHelp);
    params.add("dataset_name", dataset_name, Choices{}, kHelp);
    stats.declare(params, "stats_folder",
                  "A file, folder or hub name, or what `kvbench calibrate` wrote. By default "
                  "alessiodevoto/exp_att_stats_MODEL_DATASET_SAMPLES_LENGTH_SINKS.");
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    std::string name = fmt::format("{}_{}_{}_{}_{}", model.source, dataset_name, num_samples,
                                   sample_seq_len, n_sink);
    std::ranges::replace(name, '/', '_');
    stats.load(*this, model, "alessiodevoto/exp_att_stats_" + name);
    const int64_t layers = std::ssize(model.layers);
    stats.require("query_mean", {layers, model.query_heads, model.head_dim});
    stats.require("query_cov", {layers, model.query_heads, model.head_dim, model.head_dim});
    kv_heads = model.kv_heads;
  }

  Moments moments(LayerView& layer) const override {
    const auto by_group = [&](const char* name) {
      const Tensor by_query_head = stats.get(name, layer.device())[layer.place().index];
      return layer.own_heads(by_query_head.unflatten(0, {kv_heads, -1}));
    };
    return {by_group("query_mean").unsqueeze(2), by_group("query_cov")};
  }

  mutable int64_t kv_heads = 0;  // of the model that the statistics were checked against
};

const RegisterPress<ExpectedAttentionStats> kExpectedAttentionStats{
    {.name = "expected_attention_stats",
     .summary = "Works like expected_attention, with the mean and covariance of the queries "
                "learned beforehand.",
     .source = "arXiv 2510.00636",
     .departures = {"While decoding, the future positions start at the current one."},
     .example = "expected_attention_stats(stats_folder=./learned/expected_attention_stats)"}};

}  // namespace
}  // namespace kvbench::presses
