#include "presses/learned/artefact.h"

namespace kvbench::presses {
namespace {

std::string published_filters(const model::Manifest& model) {
  constexpr std::string_view kMaker = "Meta-";
  std::string name = checkpoint_name(model);
  if (name.starts_with("Meta-Llama") && !name.starts_with("Meta-Llama-3.1-405B")) {
    name.erase(0, kMaker.size());
  }
  return fmt::format("nthngdy/{}_qfilt", name);
}

// A head's filter points away from its queries' main direction.
struct QFilter : Scorer {
  Artefact filters{"model.safetensors"};

  void declare(PressParams& params) override {
    filters.declare(params, "path",
                    "A file, folder or hub name, or what `kvbench calibrate` wrote. By default "
                    "nthngdy/MODEL_qfilt.");
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    filters.load(*this, model, published_filters(model));
    filters.require("q_filters", {std::ssize(model.layers), model.kv_heads, model.head_dim});
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const Tensor filter = filters.get("q_filters", layer.device())[layer.place().index];
    return {layer.keys().bmm(layer.own_heads(filter).unsqueeze(2)).squeeze(2).neg()};
  }
};

const RegisterPress<QFilter> kQFilter{
    {.name = "qfilter",
     .summary = "Keeps the keys that lie along the queries' main direction, learned beforehand.",
     .source = "arXiv 2503.02812",
     .example = "qfilter(path=./learned/qfilter)"}};

}  // namespace
}  // namespace kvbench::presses
