#include "presses/registry/presets.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/json.h"
#include "base/suggest.h"
#include "presses/registry/call_parser.h"

namespace kvbench::presses {

const Preset& find_preset(std::string_view name) {
  std::vector<std::string> names;
  for (const Preset& preset : kvpress_presets()) {
    names.push_back(fmt::format("{}{}", kPresetPrefix, preset.name));
    if (names.back() == name) return preset;
  }
  throw InputError("{}", unknown_name("preset", name, names));
}

const std::vector<Preset>& kvpress_presets() {
  static const std::vector<Preset> presets{
      {"adakv_compactor", "adakv(compactor)"},
      {"adakv_snapkv", "adakv(snapkv)"},
      {"block_keydiff", "block(keydiff)"},
      {"cam_knorm", "cam(knorm)"},
      {"cam_streaming_llm", "cam(streaming_llm)"},
      {"cam_tova", "cam(tova)"},
      {"chunkkv", "chunkkv(snapkv)"},
      {"compactor", "compactor"},
      {"critical_adakv_expected_attention", "critical_adakv(expected_attention(use_vnorm=false))"},
      {"critical_adakv_snapkv", "critical_adakv(snapkv)"},
      {"critical_expected_attention", "criticalkv(expected_attention(use_vnorm=false))"},
      {"critical_snapkv", "criticalkv(snapkv)"},
      {"cur", "cur"},
      {"decoding_adakv_expected_attention_e2", "decoding(adakv(expected_attention(epsilon=0.01)))"},
      {"decoding_adakv_snapkv", "decoding(adakv(snapkv))"},
      {"decoding_keydiff", "decoding(keydiff)"},
      {"decoding_knorm", "decoding(knorm)"},
      {"decoding_qfilter", "decoding(qfilter)"},
      {"decoding_streaming_llm", "decoding(streaming_llm)"},
      {"decoding_tova", "decoding(tova)"},
      {"duo_attention", "duo_attention", "head_compression_ratio"},
      {"duo_attention_on_the_fly", "duo_attention(on_the_fly_scoring=true)",
       "head_compression_ratio"},
      {"expected_attention", "adakv(expected_attention(epsilon=0.01))"},
      {"fastkvzip", "fastkvzip"},
      {"finch", "finch"},
      {"keydiff", "keydiff"},
      {"knorm", "knorm"},
      {"kvcompose", "kvcompose"},
      {"kvcompose_unstructured", "kvcompose(structured=false)"},
      {"kvzap_linear", "dms(kvzap(model_type=linear))", "threshold"},
      {"kvzap_mlp", "dms(kvzap)", "threshold"},
      {"kvzap_mlp_head", "kvzap"},
      {"kvzap_mlp_layer", "adakv(kvzap)"},
      {"kvzip", "kvzip"},
      {"kvzip_plus", "kvzip(kvzip_plus_normalization=true)"},
      {"lagkv", "lagkv"},
      {"lukv", "lukv"},
      {"merging_expected_attention", "merging(expected_attention(epsilon=0.01))"},
      {"merging_knorm", "merging(knorm)"},
      {"merging_kvzap_mlp", "merging(kvzap)"},
      {"merging_snapkv", "merging(snapkv)"},
      {"no_press", "none"},
      {"observed_attention", "observed_attention"},
      {"pyramidkv", "pyramidkv"},
      {"qfilter", "qfilter"},
      {"random", "random"},
      {"snap_think", "composed(presses=[snapkv,think()])", "key_channel_compression_ratio",
       "/presses/1"},
      {"snapkv", "snapkv"},
      {"streaming_llm", "streaming_llm"},
      {"think", "think", "key_channel_compression_ratio"},
      {"tova", "tova"}};
  return presets;
}

Json expand_preset(Json given) {
  const auto name = given["name"].get<std::string>();
  given.erase("name");
  const Preset& preset = find_preset(name);
  // Each required parameter is the first that the preset leaves open.
  if (!preset.required.empty() && !given.contains(preset.required) &&
      !given.contains(kUnnamedArguments)) {
    throw InputError("{0}: {1} is required, as in {0}({1}=...)", name, preset.required);
  }
  Json call = parse_call(preset.call);
  Json& owner = call[Json::json_pointer(std::string(preset.owner))];
  for (const auto& [key, value] : given.items()) {
    if (key != kUnnamedArguments) {
      owner[key] = value;
      continue;
    }
    for (const Json& argument : value) owner[key].push_back(argument);
  }
  return call;
}

void refuse_if_left_out(std::string_view name) {
  constexpr std::string_view kAdapter =
      "it runs the model with a LoRA adapter, and a bundle holds none. kvzip is the same press "
      "without the restoring entries";
  static const std::map<std::string_view, std::string_view> reasons{
      {"restorekv", kAdapter},
      {"kvpress.RestoreKV", kAdapter},
      {"kvpress.RestoreKV_plus", kAdapter},
      {"kvgrad",
       "it needs a backward pass through the model, and the engine runs only forward. "
       "kvzip(kvzip_plus_normalization=true) is the nearest press"},
      {"kvpress.cam_adakv_snapkv",
       "it fails in kvpress at its first eviction, since cam keeps the same tokens in all heads "
       "and adakv gives it no scores. cam(snapkv) runs"}};
  if (const auto reason = reasons.find(name); reason != reasons.end()) {
    throw InputError("{} is left out: {}", name, reason->second);
  }
}

}  // namespace kvbench::presses
