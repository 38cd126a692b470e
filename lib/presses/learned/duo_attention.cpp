#include <cmath>

#include "presses/learned/artefact.h"

namespace kvbench::presses {
namespace {

std::string published_table(const model::Manifest& model) {
  static const std::map<std::string, int> kTrainedLengths{
      {"Llama-2-7B-32K-Instruct", 32000},
      {"Llama-3-8B-Instruct-Gradient-1048k", 32000},
      {"Llama-3-8B-Instruct-Gradient-4194k", 32000},
      {"Meta-Llama-3.1-8B-Instruct", 128000},
      {"Mistral-7B-Instruct-v0.2", 32000},
      {"Mistral-7B-Instruct-v0.3", 32000}};
  const std::string name = checkpoint_name(model);
  // Meta has since dropped that prefix.
  const auto found = kTrainedLengths.find(kTrainedLengths.contains(name) ? name : "Meta-" + name);
  if (found == kTrainedLengths.end()) return "";
  return fmt::format(
      "https://raw.githubusercontent.com/mit-han-lab/duo-attention/refs/heads/main/attn_patterns/"
      "{}/lr=0.02-reg=0.05-ctx=1000_{}-multi_passkey10",
      found->first, found->second);
}

struct DuoAttention : Press {
  double head_compression_ratio = 0;
  bool on_the_fly_scoring = false;
  Artefact table{"full_attention_heads.tsv"};

  void declare(PressParams& params) override {
    params.add("head_compression_ratio", head_compression_ratio, kUnitInterval,
               "The share of the model's heads that keep only sinks and recent tokens.");
    params.add("on_the_fly_scoring", on_the_fly_scoring,
               "Whether the scores must come from `kvbench calibrate`, through path.");
    table.declare(params, "path",
                  "A folder, hub name or address with full_attention_heads.tsv and config.json, or "
                  "what `kvbench calibrate` wrote. By default it is the authors' table on GitHub.");
  }

  void describe(Parts& parts) const override {
    parts.takes_budget = false;
    parts.uneven_heads = true;
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    if (on_the_fly_scoring && !table.is_given()) {
      throw InputError(
          "duo_attention: on_the_fly_scoring needs a path; make it with `kvbench "
          "calibrate duo_attention --model MODEL --output PATH`");
    }
    table.load(*this, model, published_table(model));
    table.require("table", {std::ssize(model.layers), model.kv_heads});
    table.require("sink_size", {});
    table.require("recent_size", {});
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    const auto size = [&](const char* name) { return table.get(name, at::kCPU).item<int64_t>(); };
    const Tensor scores = table.get("table", layer.device()).clamp(0, 1);
    const double streaming =
        std::nearbyint(static_cast<double>(scores.numel()) * head_compression_ratio);
    const Tensor ranks = rank_descending(scores.flatten().neg()).view_as(scores);
    const Tensor retrieves = ranks[layer.place().index].ge(streaming).unsqueeze(1);
    const Tensor index = layer.indices();
    const Tensor at_ends =
        index.lt(size("sink_size")).logical_or(index.ge(layer.tokens() - size("recent_size")));
    return {retrieves.logical_or(at_ends)};
  }
};

const RegisterPress<DuoAttention> kDuoAttention{
    {.name = "duo_attention",
     .summary = "Keeps only the sinks and the newest tokens in the heads that a learned table "
                "finds least important for retrieval.",
     .source = "arXiv 2410.10819",
     .departures = {"Entries are really freed, where kvpress masks them.",
                    "Of heads with equal scores, the earlier is cut first.",
                    "On-the-fly scores are made beforehand, by `kvbench calibrate`."},
     .example = "duo_attention(head_compression_ratio=0.5,path=./learned/duo_attention)"}};

}  // namespace
}  // namespace kvbench::presses
