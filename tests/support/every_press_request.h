#pragma once

#include <fmt/ranges.h>

#include <set>

#include "base/io/paths.h"
#include "base/json.h"
#include "kernels/probes.h"
#include "model/safetensors.h"
#include "support/engine_runs.h"
#include "support/scratch.h"

namespace kvbench {

// Python's torch wants a module for each type of device, and so for the stand-in of tests/cuda.
inline const std::string kStandInModule = R"(
import types
if not hasattr(torch, "privateuseone"):
    torch._register_device_module("privateuseone", types.ModuleType("privateuseone"))
)";

// One file of random weights that serves every learned press.
inline std::string write_learned(const Scratch& folder, const model::Manifest& model) {
  const int64_t layers = std::ssize(model.layers);
  const int64_t heads = model.kv_heads;
  const int64_t width = model.head_dim;
  Random random(3);
  const auto draw = [&](at::IntArrayRef shape) {
    return kernels::random_tensor(random, shape, 0.5);
  };
  const Tensor root = draw({layers, model.query_heads, width, width});
  std::map<std::string, Tensor> tensors{{"q_filters", draw({layers, heads, width})},
                                        {"query_mean", draw({layers, model.query_heads, width})},
                                        {"query_cov", root.matmul(root.mT())},
                                        {"table", draw({layers, heads}).sigmoid()},
                                        {"sink_size", at::full({}, 2.0)},
                                        {"recent_size", at::full({}, 9.0)}};
  const std::map<std::string, std::vector<int64_t>> by_layer{
      {"weight", {heads, model.hidden_size}},
      {"bias", {heads}},
      {"k_base", {heads, 1, 4, 8}},
      {"q_proj.weight", {model.query_heads * 8, model.hidden_size}},
      {"q_proj.bias", {model.query_heads * 8}},
      {"k_proj.weight", {heads * 8, model.hidden_size}},
      {"q_norm.weight", {8}},
      {"k_norm.weight", {8}},
      {"b", {heads, 1, model.query_heads / heads}}};
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (const auto& [name, shape] : by_layer) {
      tensors[fmt::format("layers.{}.{}", layer, name)] = draw(shape);
    }
  }
  model::write_safetensors(folder.path() / "learned.safetensors", tensors);
  model::write_safetensors(folder.path() / "curves.safetensors",
                           {{"table", draw({99, layers, heads}).sigmoid()}});
  return folder.path() / "learned.safetensors";
}

// A cell or more of every registered press. `folder` gets the files that some of them read.
inline engine::Request every_press_request(const Scratch& folder, const model::Manifest& model) {
  engine::Request request = every_kind_of_cell({0.6});
  request.question = random_tokens(2, 3);
  request.decoding.max_new_tokens = 4;
  request.evidence = {3, 50};
  const std::string learned = "'" + write_learned(folder, model) + "'";
  const std::string curves = "'" + (folder.path() / "curves.safetensors").string() + "'";
  const std::string snapkv = "'" + (project_home() / "examples/snapkv.py").string() + "'";
  const std::string script = folder.write("mine.py", kStandInModule + R"(
def score(raw_keys, hidden, column_sums, token_ids, positions, layer):
    place = token_ids / (positions + 99) * layer
    return raw_keys.norm(dim=-1) + hidden[:, 0] + column_sums[:, 0] + place
)");
  std::vector<double> ratios(model.layers.size());
  for (size_t layer = 0; layer < ratios.size(); ++layer) ratios[layer] = (layer % 4 + 1) / 5.0;
  for (const std::string& call : std::vector<std::string>{
           "cap",
           "cur(use_random_leverage=true)",
           "compactor(2, 2, 16, 8)",
           "leverage(8)",
           "non_causal_attention(16)",
           "pyramidkv(4, beta=2)",
           "criticalkv(tova)",
           "critical_adakv(tova)",
           "chunkkv(tova, 6)",
           "chunk(tova, 16)",
           "entropy_gated_chunkkv(keydiff)",
           "block(keydiff, 8)",
           "dms(knorm, -5.5, 2, true)",
           "finch",
           "finch(16, rerotate_keys=false)",
           "merging(knorm, 0, 0.5)",
           "cam(keydiff, 2)",
           "composed([key_rerotation(knorm), think(0.5)])",
           fmt::format("per_layer(keydiff, [{}])", fmt::join(ratios, ", ")),
           "kvzip(kvzip_plus_normalization=true)",
           "kvcompose",
           "quantize(knorm, scheme=fp8, value_scheme=turboquant, prefill=coded)",
           "xkv(3)",
           "cake(8)",
           "defensivekv(8)",
           "defensivekv(8, scope=model)",
           "chunked(adakv(snapkv(8)), 24)",
           "rkv(2)",
           "protected_random(2, 8)",
           "triattention(compression_interval=2)",
           "protect(tova)",
           "quest(4, 1)",
           "oracle_topk",
           "sparq(4, mean_value=true)",
           "attention_matching(span=24)",
           "script('" + script + "')",
           "decoding(script(" + snapkv + ", 8), compression_interval=2)",
           "lukv(qfilter(" + learned + "), path=" + curves + ")",
           "kvzap(path=" + learned + ")",
           "fastkvzip(path=" + learned + ", window_size=4)",
           "expected_attention_stats(stats_folder=" + learned + ")",
           "duo_attention(head_compression_ratio=0.5, path=" + learned + ")"}) {
    const engine::Cell& cell = request.cells.emplace_back(cell_of(call, 0.5));
    presses::check_press(cell.press, model, cell.budget);
  }

  std::set<std::string> words;
  for (const engine::Cell& cell : request.cells) {
    std::string spec = cell.press.spec;
    std::ranges::replace_if(spec, [](char c) { return std::isalnum(c) == 0 && c != '_'; }, ' ');
    std::istringstream stream(spec);
    words.insert(std::istream_iterator<std::string>(stream), {});
  }
  for (const Json& press : presses::describe_presses()) {
    const auto name = press.at("name").get<std::string>();
    CHECK_MESSAGE(words.contains(name), "add the press ", name, " to this request");
  }
  return request;
}

}  // namespace kvbench
