#include "presses/user/user_scores.h"

#include <fmt/ranges.h>

#include <cctype>

#include "base/errors.h"
#include "presses/core/attention_weights.h"

namespace kvbench::presses {
namespace {

Tensor positions_of(LayerView& layer) { return layer.tensors().positions.to(at::kLong); }

Tensor token_ids_of(LayerView& layer) {
  return to_tensor(layer.token_ids(), layer.device()).to(at::kLong).take(positions_of(layer));
}

Tensor query_positions_of(LayerView& layer) {
  const int64_t end = layer.next_position();
  return at::arange(end - layer.tensors().queries.size(0), end, at::device(layer.device()));
}

Tensor sinks_of(LayerView& layer) {
  const LayerPlace& place = layer.place();
  return sink_logits_of(*place.spec, place.first_head, layer.heads(), layer.queries().size(1),
                        layer.device());
}

const std::map<std::string, Tensor (*)(LayerView&)> kTensorInputs{
    {"keys", [](LayerView& layer) { return layer.keys(); }},
    {"raw_keys", [](LayerView& layer) { return layer.raw_keys(); }},
    {"values", [](LayerView& layer) { return layer.values(); }},
    {"queries", [](LayerView& layer) { return layer.queries(); }},
    {"raw_queries", [](LayerView& layer) { return layer.raw_queries(); }},
    {"hidden", [](LayerView& layer) { return layer.hidden(); }},
    {"column_sums", [](LayerView& layer) { return layer.column_sums(); }},
    {"output_projection", [](LayerView& layer) { return layer.output_projection(); }},
    {"sink_logits", sinks_of},
    {"token_ids", token_ids_of},
    {"positions", positions_of},
    {"query_positions", query_positions_of}};

// float32 or wider, [heads, tokens] or [1, tokens].
Tensor checked_result(const Tensor& result, const LayerView& layer) {
  if (!result.defined()) throw RunError("the scores are an undefined tensor");
  const Tensor scores = result.dim() == 1 ? result.unsqueeze(0) : result;
  if (scores.dim() != 2 || scores.size(1) != layer.tokens() ||
      (scores.size(0) != layer.heads() && scores.size(0) != 1)) {
    throw RunError("the scores have shape [{}], and must be [heads, tokens] = [{}, {}] or [tokens]",
                   fmt::join(result.sizes(), ", "), layer.heads(), layer.tokens());
  }
  if (scores.is_complex()) throw RunError("the scores are complex numbers");
  if (scores.isnan().any().item<bool>()) {
    throw RunError("a score in layer {} is NaN", layer.place().index);
  }
  return scores.to(layer.device(), scores.scalar_type() == at::kFloat ? at::kFloat : at::kDouble);
}

}  // namespace

Choices tensor_input_names() {
  Choices names;
  for (const auto& input : kTensorInputs) names.push_back(input.first);
  return names;
}

Tensor tensor_input(const std::string& name, LayerView& layer) {
  return kTensorInputs.at(name)(layer);
}

bool needs_queries(std::string_view input) {
  return input == "queries" || input == "raw_queries" || input == "query_positions" ||
         input == "column_sums" || input == "sink_logits";
}

bool is_reserved_key(std::string_view name) {
  const Choices reserved{"path", "name", "label", "press", "base_press", "sweep"};
  return std::ranges::count(reserved, name) > 0;
}

bool is_plain_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  return std::isalpha(static_cast<unsigned char>(text[0])) != 0 &&
         std::ranges::all_of(text, is_plain);
}

Scores to_scores(const Tensor& result, const LayerView& layer) {
  const Tensor scores = checked_result(result, layer);
  const Tensor pinned = scores.isposinf().all(0);
  return {.values = scores,
          .sinks = pinned.cumprod(0).sum().item<int64_t>(),
          .recent = pinned.flip(0).cumprod(0).sum().item<int64_t>()};
}

}  // namespace kvbench::presses
