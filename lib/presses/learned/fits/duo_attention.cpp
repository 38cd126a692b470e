#include <fmt/ranges.h>

#include <cmath>

#include "base/io/files.h"
#include "model/rope.h"
#include "presses/core/attention_weights.h"
#include "presses/learned/fits/fit.h"

namespace kvbench::presses {
namespace {

// kvpress's on-the-fly scores. A head's mean key is put at every position, and the score is how far
// back its mean query then looks.
struct DuoAttentionFit : Fit {
  static constexpr int64_t kPositions = 500;
  std::map<int64_t, std::vector<Tensor>> layers;  // [heads] for each text

  void observe(LayerView& layer) override {
    const Tensor positions = at::arange(kPositions, layer.tensors().positions.options());
    const model::Rotation rotation(layer.place().spec->rope, positions);
    const auto everywhere = [&](const Tensor& by_head) {
      return rotation.apply(by_head.repeat({kPositions, 1, 1}));
    };
    const Tensor keys = everywhere(layer.raw_keys().mean(1)).permute({1, 2, 0});
    const Tensor queries = everywhere(layer.raw_queries().mean(2).flatten(0, 1))[-1];
    const Tensor logits = queries.unflatten(0, {layer.heads(), -1}).bmm(keys);
    const Tensor weights =
        attention_weights(logits.div(std::sqrt(keys.size(1))), *layer.place().spec);
    layers[layer.place().index].push_back(weights.cumsum(-1).mean(-1).mean(-1));
  }

  [[nodiscard]] std::string save(const std::filesystem::path& folder,
                                 const model::Manifest& /*model*/) const override {
    std::string table;
    for (const auto& [index, scores] : layers) {
      table += fmt::format("{}\n", fmt::join(to_vector<float>(at::stack(scores).mean(0)), "\t"));
    }
    write_atomically(folder / "config.json", "{\"sink_size\": 128, \"recent_size\": 256}\n");
    write_atomically(folder / "full_attention_heads.tsv", table);
    return "duo_attention(head_compression_ratio=0.5,path=";
  }
};

const RegisterFit<DuoAttentionFit> kDuoAttentionFit{"duo_attention"};

}  // namespace
}  // namespace kvbench::presses
