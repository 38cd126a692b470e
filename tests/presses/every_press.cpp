#include "presses/every_press.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/json.h"
#include "presses/registry/catalog.h"

namespace kvbench::presses {

std::vector<std::string> every_press() {
  const std::multimap<std::string, std::string> arguments{
      {"adakv", "knorm"},
      {"adakv", "snapkv(window_size=2), alpha_safeguard=0"},
      {"attention_matching", "context, span=40"},
      {"block", "keydiff, block_size=7"},
      {"cam", "keydiff, compression_interval=2"},
      {"chunk", "knorm, chunk_length=24"},
      {"chunked", "keydiff, chunk=20"},
      {"chunked", "adakv(tova), chunk=2"},
      {"chunkkv", "keydiff, chunk_length=8"},
      {"cold_cache", "recent_global"},
      {"cold_cache", "heavy_hitter"},
      {"cold_cache", "l2, n_recent=0, n_sink=0"},
      {"cold_cache", "random, prompt=feed"},
      {"cold_prompt", "keep_it_odd"},
      {"cold_prompt", "heavy_hitter"},
      {"cold_prompt", "random, n_recent=0"},
      {"composed", "[keydiff, think(0.5)]"},
      {"critical_adakv", "tova"},
      {"criticalkv", "tova"},
      {"decoding", "adakv(lagkv(lag_size=8)), compression_interval=1"},
      {"defensivekv", "scope=layer"},
      {"defensivekv", "window_size=1, scope=model"},
      {"dms", "keydiff, threshold=-0.3, sliding_window_size=2"},
      {"dms", "knorm, threshold=-4, sliding_window_size=2, decoding=true"},
      {"entropy_gated_chunkkv", "tova"},
      {"h2o", "group=mean"},
      {"h2o", "positions=slot, recent_share=0"},
      {"key_rerotation", "tova"},
      {"lagkv", "lag_size=8"},
      {"lagkv", "lag_size=2, n_sink=0, cross_scoring=true"},
      {"lagkv_stream", "lag_size=8"},
      {"lagkv_stream", "lag_size=2, n_sink=0, retain=0, prefill=chunked"},
      {"layer_budget", "knorm, [1, 3]"},
      {"layer_presses", "[knorm, h2o]"},
      {"lighttransfer", "n_recent=1, n_initial=0"},
      {"merging", "tova"},
      {"oracle_topk", "group=each"},
      {"per_layer", "keydiff, [0.25, 0.75]"},
      {"prefill_decoding", "adakv(tova), decoding(random, 2)"},
      {"protect", "knorm"},
      {"protected_random", "2, n_recent=3"},
      {"pyramidkv", "window_size=4, beta=2"},
      {"quantize", "h2o"},
      {"quantize", "adakv(keydiff), scheme=kivi"},
      {"quantize", "keydiff, scheme=turboquant, value_scheme=nvfp4, rotate=true"},
      {"quest", "4, dense_layers=1"},
      {"ratio_decoding", "expected_attention, compression_interval=2"},
      {"rkv", "compression_interval=2"},
      {"simlayerkv", "0, n_recent=2, n_initial=0"},
      {"simlayerkv", "0, decode, n_recent=1, n_initial=0"},
      {"simlayerkv", "0, prefill, n_recent=1, n_initial=0"},
      {"sparq", "4, mean_value=true"},
      {"think", "0.5"},
      {"triattention", "compression_interval=2"},
      {"triattention", "compression_interval=1, scope=layer"},
      {"xkv", "rank_k=4, rank_v=6"}};
  std::vector<std::string> calls;
  for (const Json& press : describe_presses()) {
    // There is no model here, so what needs a file or a replay is left to the conformance suite.
    const auto name = press.at("name").get<std::string>();
    const bool needs_file = press.at("example").get<std::string>().find('/') != std::string::npos;
    const bool replays = name == "kvzip" || name == "kvcompose";
    if (!arguments.contains(name) && !needs_file && !replays) calls.push_back(name);
  }
  for (const auto& [name, text] : arguments) calls.push_back(fmt::format("{}({})", name, text));
  return calls;
}

std::vector<Stream> two_layers(int length) {
  return {random_stream(60, length), random_stream(61, length, 6)};
}

void finish(Pressed& pressed, int end) {
  while (true) {
    for (const int layer : {0, 1}) {
      for (const Positions& head : pressed.kept(layer)) REQUIRE_FALSE(head.empty());
    }
    if (pressed.seen() == end) return;
    const Vector output = pressed.pass(1, /*generated=*/true);
    REQUIRE(std::ranges::all_of(output, [](double x) { return std::isfinite(x); }));
  }
}

bool is_about_length(const std::string& error) {
  return error.find("needs more tokens than") != std::string::npos ||
         error.find("protected tokens") != std::string::npos;
}

std::string refusal(std::string_view call, const Budget& budget) {
  const model::Manifest model{
      .head_dim = 24, .context_limit = 4096, .layers = std::vector<model::LayerSpec>(30)};
  return error_of([&] { check_press(parse_press(call), model, budget); });
}

}  // namespace kvbench::presses
