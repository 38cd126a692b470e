#include "presses/user/script_method.h"

#include "base/errors.h"
#include "model/model.h"
#include "presses/user/user_scores.h"

namespace kvbench::presses {
namespace {

// What apps/python/kvbench/_scripts/attention.py needs to stand in for transformers' module.
Json describe_attention(const LayerPlace& place) {
  const model::Manifest& manifest = place.model->manifest();
  const model::RopeSpec& rope = place.spec->rope;
  Json weights = Json::array();
  for (const char* name : {"qkv_bias", "output_bias", "query_norm.weight"}) {
    if (place.model->weight(place.index, name).defined()) weights.push_back(name);
  }
  return {{"source", manifest.source},
          {"architecture", manifest.architecture},
          {"hidden_size", manifest.hidden_size},
          {"query_heads", manifest.query_heads},
          {"kv_heads", manifest.kv_heads},
          {"head_dim", manifest.head_dim},
          {"vocab_size", manifest.vocab_size},
          {"context_limit", manifest.context_limit},
          {"layers", manifest.layers.size()},
          {"first_head", place.first_head},
          {"attention_scale", place.spec->attention_scale},
          {"sliding_window", place.spec->sliding_window},
          {"weights", weights},
          {"rope",
           {{"frequencies", rope.frequencies},
            {"amplitude", rope.amplitude},
            {"long_frequencies", rope.long_frequencies},
            {"switch_length", rope.switch_length}}}};
}

Tensor layer_input(const std::string& name, LayerView& layer) {
  constexpr std::string_view kWeight = "weight:";
  if (name.starts_with(kWeight)) {
    return layer.place().model->weight(layer.place().index, name.substr(kWeight.size()));
  }
  if (name != "hidden_positions") return tensor_input(name, layer);
  const int64_t end = layer.next_position();
  return at::arange(end - layer.tensors().hidden.size(0), end, at::device(layer.device()));
}

}  // namespace

ScriptMethod::ScriptMethod(std::string name, const Json& loaded)
    : name_(std::move(name)), id_(loaded.at("method").get<int64_t>()) {
  for (const auto& [part, found] : loaded.at("parts").items()) {
    parts_[part] = {found.at("inputs").get<std::vector<std::string>>(),
                    found.at("place").get<std::string>()};
  }
}

std::vector<std::string> ScriptMethod::inputs_of(const std::string& part) const {
  return has(part) ? parts_.at(part).inputs : std::vector<std::string>{};
}

bool ScriptMethod::takes(const std::string& part, const std::string& input) const {
  return has(part) && std::ranges::count(parts_.at(part).inputs, input) > 0;
}

bool ScriptMethod::any_part_takes(const std::string& input) const {
  return std::ranges::any_of(parts_, [&](const auto& part) { return takes(part.first, input); });
}

std::vector<Tensor> ScriptMethod::call(const PartCall& call) const {
  const Json request{{"op", "call"},          {"method", id_},
                     {"part", call.part},     {"layer", call.layer},
                     {"layers", call.layers}, {"shape", call.shape},
                     {"seed", call.seed},     {"device", call.inputs.device.str()}};
  return ask_python(name_, request, call.inputs).tensors;
}

RunError ScriptMethod::in_result(const std::string& part, std::string_view cause) const {
  return RunError("{}: {}", parts_.at(part).place, cause);
}

Json budget_input(const std::string& name, const Budget& budget, int64_t tokens) {
  return name == "ratio" ? Json(budget.evicted_share(tokens)) : Json(budget.kept(tokens));
}

PartCall call_on_layer(std::string part, LayerView& layer, WatchedBudget budget, uint64_t seed) {
  const auto value = [&layer, budget](const std::string& name) {
    if (name == "model") return describe_attention(layer.place());
    if (name == "cell") {
      // It tells the budgets apart, whatever the length of the context.
      return Json(fmt::format("{} {}", budget->ratio.value_or(0), budget->tokens.value_or(0)));
    }
    return budget_input(name, *budget, layer.tokens());
  };
  return {
      .part = std::move(part),
      .layer = layer.place().index,
      .layers = layer.place().layers,
      .shape = {layer.heads(), layer.tokens()},
      .seed = seed,
      .inputs = {layer.device(),
                 [&layer](const std::string& name) { return layer_input(name, layer); }, value}};
}

}  // namespace kvbench::presses
