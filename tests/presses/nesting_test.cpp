// Presses inside presses, and kvpress's presets.
#include <set>

#include "presses/every_press.h"
#include "presses/registry/catalog.h"
#include "presses/registry/presets.h"

namespace kvbench::presses {

TEST_CASE("presses that cannot be combined are refused") {
  CHECK(refusal("quantize(quantize)") == "quantize: quantize is quantised already");
  CHECK(refusal("decoding(h2o)").ends_with("got h2o"));
  CHECK(refusal("prefill_decoding").ends_with("needs prefilling_press, decoding_press or both"));
  CHECK(refusal("prefill_decoding(h2o)").ends_with("h2o evicts while decoding itself"));
  CHECK(refusal("prefill_decoding(knorm, tova)").ends_with("got tova"));
  CHECK(refusal("layer_budget(fastgen)").ends_with("takes no budget for a single layer"));
  CHECK(refusal("layer_presses([entropy_budget])").ends_with("so it cannot have only some"));
  CHECK(refusal("cold_cache(full, prompt=feed)").ends_with("and full does not"));
  CHECK(refusal("adakv(pyramidkv)").ends_with("pyramidkv gives none"));
  CHECK(refusal("merging(adakv(knorm))").ends_with("adakv gives none"));
  CHECK(refusal("block(snapkv)").starts_with("block: snapkv reads queries or hidden states"));
  CHECK(refusal("cam(adakv(knorm))").ends_with("and adakv gives none"));
  CHECK(refusal("decoding(compactor)").ends_with("and a cache keeps neither"));
  CHECK(refusal("dms(tova, 0, decoding=true)").ends_with("tova needs others to attend to"));
  CHECK(refusal("per_layer(think, [0.5])").ends_with("takes no ratio for a single layer"));
  CHECK(refusal("per_layer(knorm, [0.5])") ==
        "per_layer: has 1 compression_ratios, and the model 30 layers");
  CHECK(refusal("composed([adakv(knorm), think])").ends_with("so it must be last"));
  CHECK(refusal("composed([knorm, observed_attention])").ends_with("so it must be first"));
  CHECK(refusal("composed([knorm, adakv(compactor)])").ends_with("so it must be first"));
  CHECK(refusal("composed([kvzip, think])").ends_with("members run layer by layer"));
  CHECK(refusal("composed([knorm, h2o])").ends_with("use prefill_decoding"));
  CHECK(refusal("composed([quantize])").ends_with("put quantize around composed"));
  CHECK(refusal("prefill_decoding(adakv(knorm), cam(knorm))").ends_with("leaves them uneven"));
  CHECK(refusal("chunked(cake)").ends_with("got cake"));
  CHECK(refusal("chunked(chunked(knorm))").ends_with("got chunked"));
  CHECK(refusal("chunked(compactor)").ends_with("and a cache keeps neither"));
  CHECK(refusal("composed([chunked(knorm), think])").ends_with("run on the whole context"));
  CHECK(refusal("prefill_decoding(chunked(knorm))").ends_with("so no other can follow"));
  CHECK(refusal("prefill_decoding(knorm, rkv)").ends_with("got rkv"));
  CHECK(refusal("adakv(defensivekv)").ends_with("defensivekv gives none"));
  CHECK(refusal("layer_presses([triattention, rkv])").ends_with("so it cannot have only some"));
  CHECK(refusal("layer_presses([triattention(scope=layer), rkv])").empty());
}

TEST_CASE("every press inside every wrapper is refused with the config, or runs") {
  const std::vector<Stream> layers = two_layers(54);
  for (const char* wrapper :
       {"adakv({})", "block({}, 9)", "cam({}, 2)", "chunk({}, 24)", "chunked({}, 16)",
        "chunkkv({}, 5)", "composed([{}, keydiff])", "composed([tova, {}])", "critical_adakv({})",
        "criticalkv({})", "decoding({}, 2)", "dms({}, -1, 3, true)", "entropy_gated_chunkkv({})",
        "key_rerotation({})", "layer_budget({}, [4, 5])", "merging({})", "per_layer({}, [0, 0.5])",
        "prefill_decoding({}, cam(tova, 2))", "prefill_decoding({}, decoding(adakv(tova), 2))"}) {
    int runs = 0;
    for (const std::string& inner : every_press()) {
      const std::string call = fmt::format(fmt::runtime(wrapper), inner);
      if (!error_of([&] { parse_press(call); }).empty()) continue;
      INFO(call);
      std::string error;
      CHECK_NOTHROW(error = error_of([&] {
                      Pressed pressed(call, layers, {{.ratio = 0.4}, 48});
                      finish(pressed, 54);
                    }));
      INFO(error);
      CHECK((error.empty() || is_about_length(error)));
      runs += error.empty() ? 1 : 0;
    }
    INFO(wrapper);
    CHECK(runs >= 5);
  }
}

TEST_CASE("a preset stands for the press of kvpress's evaluation, and takes its arguments") {
  const auto spec = [](const std::string& call) { return parse_press("kvpress." + call).spec; };
  CHECK(spec("no_press") == "none");
  CHECK(spec("expected_attention") == "adakv(expected_attention(epsilon=0.01))");
  CHECK(spec("critical_expected_attention") == "criticalkv(expected_attention(use_vnorm=false))");
  CHECK(spec("adakv_snapkv(0.5)") == "adakv(snapkv,alpha_safeguard=0.5)");
  CHECK(spec("decoding_knorm(target_size=64)") == "decoding(knorm,target_size=64)");
  CHECK(spec("kvzap_mlp(threshold=-4)") == "dms(kvzap,threshold=-4)");
  CHECK(spec("snap_think(0.5)") ==
        "composed(presses=[snapkv,think(key_channel_compression_ratio=0.5)])");
  CHECK(parse_press("quantize(kvpress.block_keydiff)").spec == "quantize(block(keydiff))");

  CHECK(refusal("kvpress.snap_think")
            .starts_with("kvpress.snap_think: key_channel_compression_ratio is required"));
  CHECK(refusal("kvpress.adakv_snap").ends_with("did you mean \"kvpress.adakv_snapkv\"?"));

  std::set<std::string> specs;
  for (const Preset& preset : kvpress_presets()) {
    const std::string given = preset.required.empty() ? "" : fmt::format("{}=0.5", preset.required);
    specs.insert(spec(fmt::format("{}({})", preset.name, given)));
  }
  CHECK(specs.size() == kvpress_presets().size());
}

TEST_CASE("what is left out of kvpress says why") {
  for (const char* name : {"restorekv", "kvpress.RestoreKV", "kvpress.RestoreKV_plus"}) {
    CHECK(refusal(name).starts_with(name + std::string(" is left out: it runs the model with a")));
  }
  CHECK(refusal("kvgrad(n_sink=4)").starts_with("kvgrad is left out: it needs a backward pass"));
  CHECK(refusal("kvpress.cam_adakv_snapkv").ends_with("cam(snapkv) runs"));
}

}  // namespace kvbench::presses
