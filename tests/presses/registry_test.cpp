// What holds for every press, and how presses are written and refused.
#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "presses/core/press.h"
#include "presses/every_press.h"
#include "presses/registry/catalog.h"

namespace kvbench::presses {
namespace {

std::string canonical(std::string_view call) { return parse_press(call).spec; }

std::string failure(std::string_view call, int tokens, const Budget& budget) {
  return error_of([&] { kept_by(call, random_stream(62, tokens), budget); });
}

}  // namespace

TEST_CASE("every press that takes a budget meets it, and ratio 0 keeps the whole context") {
  const std::vector<Stream> layers = two_layers(104);
  for (const std::string& call : every_press()) {
    if (!parse_press(call).takes_budget) continue;
    for (const auto& [budget, count] : {std::pair{Budget{.ratio = 0}, 96},
                                        {Budget{.ratio = 0.5}, 48},
                                        {Budget{.tokens = 500}, 96},
                                        {Budget{.tokens = 40}, 40}}) {
      INFO(call, " keeping ", count);
      Pressed pressed(call, layers, {budget, 96});
      // These leave the context alone, and are held to the budget when they fire.
      const bool acts_later = call.starts_with("decoding") || call.starts_with("ratio_decoding") ||
                              call.starts_with("cam");
      while (pressed.seen() < 96) pressed.pass(pressed.next_pass(96 - pressed.seen()));
      int entries = 0;
      for (const int layer : {0, 1}) {
        for (const Positions& head : pressed.kept(layer)) entries += static_cast<int>(head.size());
      }
      if (call.starts_with("lighttransfer") && count < 96) {
        CHECK(entries <= 4 * count);  // whole layers go
      } else if (parse_press(call).press->parts().reader) {
        CHECK(entries == 4 * 96);
      } else {
        CHECK(entries == 4 * (acts_later ? 96 : count));
      }
      finish(pressed, 104);
    }
  }
}

TEST_CASE("every press that owns its entries holds each position once, and starts sorted") {
  const Stream stream = random_stream(63, 90);
  for (const std::string& call : every_press()) {
    if (call.find("slot") != std::string::npos) continue;  // whose slots only a pass can read
    if (call.starts_with("xkv")) continue;                 // which has factors and no slots
    INFO(call);
    // Quantised entries are always the sequence's own.
    Pressed pressed(call.starts_with("quantize") ? call : "quantize(" + call + ")",
                    std::vector(2, stream), {{.ratio = 0.5}, 70});
    CHECK(pressed.slots() == pressed.kept()[0]);
    pressed.generate_until(90);
    Positions slots = pressed.slots();
    std::ranges::sort(slots);
    CHECK(slots == pressed.kept()[0]);
  }
}

TEST_CASE("tiny contexts and a repeated token give finite outputs or the press's stated error") {
  std::vector<std::string> refused;
  for (const int context : {1, 2, 3, 600}) {
    std::vector<Stream> layers = two_layers(context + 6);
    for (Stream& layer : layers) {
      if (context < 600) continue;
      std::ranges::fill(layer.tokens, kWord);
      for (auto* heads : {&layer.queries, &layer.keys, &layer.values}) {
        for (Matrix& head : *heads) head = Matrix(head.size(), head[0]);
      }
    }
    for (const std::string& call : every_press()) {
      for (const double ratio : {0.5, 0.9}) {
        INFO(call, " on ", context, " at ", ratio);
        const std::string error = error_of([&] {
          Pressed pressed(call, layers, {{.ratio = ratio}, context});
          finish(pressed, context + 6);
        });
        if (error.empty()) continue;
        INFO(error);
        CHECK(context < 600);
        CHECK(is_about_length(error));
        refused.push_back(error.substr(0, error.find(':')));
      }
    }
  }
  std::ranges::sort(refused);
  refused.erase(std::ranges::unique(refused).begin(), refused.end());
  CHECK(refused == std::vector<std::string>{"attention_matching", "cake", "cap", "cold_cache",
                                            "cold_prompt", "compactor", "defensivekv",
                                            "expected_attention", "protected_random", "pyramidkv",
                                            "rkv", "snapkv", "streaming_llm"});
}

TEST_CASE("every press is described, and its canonical call builds it again") {
  const Json described = describe_presses();
  CHECK(described.size() == registered_presses().size());
  for (const Json& press : described) {
    CHECK_FALSE(press.at("summary").get<std::string>().empty());
    CHECK_FALSE(press.at("source").get<std::string>().empty());
    for (const Json& parameter : press.at("parameters")) {
      CHECK_FALSE(parameter.at("help").get<std::string>().empty());
    }
  }
  for (const std::string& call : every_press()) {
    const std::string spec = canonical(call);
    CHECK(spec.find(' ') == std::string::npos);
    CHECK(canonical(spec) == spec);
  }
}

TEST_CASE("a canonical call has no blanks and only what differs from the defaults") {
  CHECK(canonical(" snapkv ( window_size = 64, kernel_size=5.0, ) ") == "snapkv");
  CHECK(canonical("snapkv(kernel_size=7, window_size=32)") ==
        "snapkv(window_size=32,kernel_size=7)");
  CHECK(canonical("adakv(press=snapkv(32), alpha_safeguard=.50)") ==
        "adakv(snapkv(window_size=32),alpha_safeguard=0.5)");
  CHECK(canonical("lagkv(cross_scoring=True)") == "lagkv(cross_scoring=true)");
  CHECK(canonical("h2o(group='max', positions=\"original\")") == "h2o(group=max)");
  CHECK(canonical("random(seed=None)") == "random");
  CHECK(canonical("expected_attention(epsilon=1e-2)") == "expected_attention(epsilon=0.01)");
  CHECK(canonical("quantize(none, bits=4)") == "quantize");
  CHECK(canonical("layer_presses([knorm(), tova])") == "layer_presses(presses=[knorm,tova])");
  CHECK(canonical("lagkv_stream(skip_layers=[3, 1, 3])") == "lagkv_stream(skip_layers=[1,3])");
  CHECK(canonical("simlayerkv(0.9, n_last=1, n_recent=1024)") == "simlayerkv(lazy_threshold=0.9)");
  CHECK(canonical("simlayerkv(0.9, lse, 32, 1024)") ==
        "simlayerkv(lazy_threshold=0.9,form=lse,n_recent=1024)");

  const char* object =
      R"json({"name": "adakv", "press": {"name": "snapkv", "window_size": 32}})json";
  CHECK(configure_press(Json::parse(object)).spec == "adakv(snapkv(window_size=32))");
}

TEST_CASE("a wrapper has the traits and warnings of what it wraps") {
  for (const char* call :
       {"none", "quantize", "fastgen", "simlayerkv(0.9)", "quantize(lagkv_stream)",
        "decoding(knorm, target_size=9)", "layer_presses([none, fastgen])"}) {
    CHECK_FALSE(parse_press(call).takes_budget);
  }
  for (const char* call : {"quantize(knorm)", "decoding(knorm)", "layer_presses([none, knorm])",
                           "prefill_decoding(knorm, decoding(knorm, target_size=9))"}) {
    CHECK(parse_press(call).takes_budget);
  }
  CHECK(parse_press("layer_budget(h2o)").evicts_while_decoding);
  CHECK_FALSE(parse_press("layer_budget(knorm)").evicts_while_decoding);
  CHECK(parse_press("quantize(h2o(positions=slot))").renumbers_positions);
  CHECK_FALSE(parse_press("layer_presses([h2o(positions=slot), knorm])").renumbers_positions);
  CHECK(parse_press("adakv(entropy_adaptive)").warnings.size() == 1);
  CHECK(parse_press("adakv(observed_attention)").warnings.empty());
}

TEST_CASE("a malformed call is refused with its column") {
  CHECK(refusal("") == "press \"\", column 1: expected a name or a value");
  CHECK(refusal("snapkv(32") == "press \"snapkv(32\", column 10: expected ',' or ')'");
  CHECK(refusal("knorm tova") == "press \"knorm tova\", column 7: expected the end");
  CHECK(refusal("h2o(group=)").ends_with("column 11: expected a name or a value"));
  CHECK(refusal("h2o(group='max)").ends_with("the quote is never closed"));
  CHECK(refusal("snapkv(3x)").ends_with("3x is not a number"));
  CHECK(refusal("snapkv(1e999)").ends_with("1e999 is not a number"));
  CHECK(refusal("[knorm]").ends_with("expected the name of a press"));
  CHECK(refusal("h2o(group=max, group=sum)").ends_with("group is given twice"));
  CHECK(refusal("snapkv(32, window_size=8)") == "snapkv: window_size is given twice");
  CHECK(refusal("snapkv(1, 3, 5)") == "snapkv: takes 2 arguments, got 3");
  CHECK(refusal("knorm(" + std::string(100, '[')).ends_with("nested deeper than 16"));
  CHECK(refusal(std::string(20000, 'a')).ends_with("longer than 16384 characters"));
  CHECK(refusal("kn\xff").ends_with("column 3: expected the end"));
  for (const char* text :
       {"5", "{}", R"({"name": 5})", R"json({"name": "snapkv", "(unnamed)": 5})json"}) {
    CHECK_FALSE(error_of([&] { configure_press(Json::parse(text)); }).empty());
  }
}

TEST_CASE("an unknown name suggests the nearest, and a bad value says what is allowed") {
  CHECK(refusal("snapkb") == "unknown press \"snapkb\"; did you mean \"snapkv\"?");
  CHECK(refusal("snapkv(windowsize=3)").ends_with("did you mean \"window_size\"?"));
  CHECK(refusal("h2o(group=maen)").ends_with("did you mean \"mean\"?"));
  CHECK(refusal("adakv(snapkv(0))") ==
        "adakv: press is invalid: snapkv: window_size must be at least 1, got 0");
  CHECK(refusal("snapkv(kernel_size=4)") == "snapkv: kernel_size must be odd, got 4");
  CHECK(refusal("adakv").starts_with("adakv: press is required"));
  CHECK(refusal("adakv(h2o)").ends_with("h2o gives none"));
  CHECK(refusal("simlayerkv").ends_with("0.8 for Mistral and 0.85 for Qwen2.5."));
  CHECK(refusal("simlayerkv(1.5)").ends_with("between 0 and 1, got 1.5"));
  CHECK(refusal("lagkv_stream(lag_size=1)").ends_with("at least 2, got 1"));
  CHECK(refusal("lagkv_stream(retain=1.1)").ends_with("between 0 and 1, got 1.1"));
  CHECK(refusal("entropy_budget(strength=1)").ends_with("below 1, got 1"));
  CHECK(refusal("quantize(bits=3)") == "quantize: bits must be 2, 4 or 8, got 3");
  CHECK(refusal("fastgen([window:2])").ends_with("got \"window:2\""));
  CHECK(refusal("fastgen([special+])").ends_with("got \"\""));
  CHECK(refusal("layer_budget(knorm, [1, 0])").ends_with("must be a number above 0"));
}

TEST_CASE("a rule between two numbers names both") {
  CHECK(
      refusal("cold_prompt(l2)", {.tokens = 10}) ==
      "cold_prompt: the budget of 10 must be at least the 11 protected tokens (1 sink, 10 recent)");
  CHECK(refusal("cold_prompt(l2)", {.tokens = 11}).empty());
  CHECK(refusal("cold_cache(l2)", {.tokens = 11}) ==
        "cold_cache: the budget of 11 must be above the 11 protected tokens (1 sink, 10 recent)");
  CHECK(refusal("cold_cache(l2)", {.tokens = 12}).empty());
  CHECK(refusal("cold_cache(heavy_hitter)", {.tokens = 16})
            .ends_with("16 must be at least the 17 protected tokens (1 sink, 16 recent)"));
  CHECK(refusal("cold_cache(heavy_hitter, prompt=feed)", {.tokens = 16}).empty());
  CHECK(refusal("cold_prompt(n_sink=4)", {.tokens = 4})
            .ends_with("4 must be above the 4 protected tokens (4 sink, 0 recent)"));
  CHECK(refusal("cold_cache(n_sink=4)", {.tokens = 5}).empty());
  CHECK(refusal("layer_budget(cold_cache(l2), [1, 3])", {.tokens = 20})
            .starts_with("cold_cache: the budget of 10 "));
  CHECK(refusal("cold_cache(full)") ==
        "cold_prompt: the strategy full needs a ratio of 0, got 0.5");

  CHECK(refusal("layer_budget(knorm, [1, 2, 3, 4])") ==
        "layer_budget: a list of 4 does not divide the model's 30 layers");
  CHECK(refusal("layer_presses([none, tova, knorm, h2o])") ==
        "layer_presses: a list of 4 does not divide the model's 30 layers");
  CHECK(refusal("quantize(lagkv_stream(skip_layers=[0, 31]))") ==
        "lagkv_stream: skip_layers has 31, and the model's 30 layers count from 0");
  CHECK_FALSE(refusal("lagkv_stream(skip_layers=[30])").empty());
  CHECK(refusal("lagkv_stream(skip_layers=[29])").empty());
  CHECK(refusal("simlayerkv(0.9, n_last=8, n_recent=8)") ==
        "simlayerkv: n_last must be below n_recent, got 8 and 8");
  CHECK(refusal("simlayerkv(0.9, decode, 2)").ends_with("measures 1 query, and n_last is 2"));
  CHECK(refusal("quantize(scheme=kivi, group_size=16)") ==
        "quantize: groups of 16 do not divide the head width of 24");
  CHECK(error_of([] { kept_by("lagkv_stream", stream_of({{1}}, {{1}})); }) ==
        "lagkv_stream: needs heads of at least 2 channels, and they have 1");
}

TEST_CASE("what only a sample can show is that cell's error") {
  CHECK(failure("cold_cache(l2)", 20, {.ratio = 0.5})
            .starts_with("cold_cache: the budget of 10 must be above the 11 "));
  CHECK(failure("cold_prompt(full)", 20, {.tokens = 19}) ==
        "cold_prompt: the strategy full keeps all 20 tokens, and the budget is 19");
  CHECK(failure("cold_prompt(full)", 20, {.tokens = 20}).empty());
  CHECK(failure("snapkv", 64, {.ratio = 0.5}) ==
        "snapkv: needs more tokens than its window_size of 64, and there are 64");
  CHECK(failure("snapkv", 64, {.ratio = 0}).empty());

  const Matrix broken{{1, 2}, {NAN, 0}, {3, 4}};
  CHECK(error_of([&] { kept_by("adakv(knorm)", stream_of(broken, broken), {.tokens = 1}); }) ==
        "knorm: a score in layer 0 is NaN");
}

}  // namespace kvbench::presses
