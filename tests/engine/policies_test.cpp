// What a chunked prefill and a vote of the layers need of the engine.
#include "support/engine_runs.h"

// After engine_runs.h, which settles whose CHECK it is.
#include "engine/sequence.h"

namespace kvbench::engine {
namespace {

Cell cell_keeping(std::string_view press, int64_t tokens) {
  return {presses::parse_press(press), {.tokens = tokens}};
}

}  // namespace

TEST_CASE("a chunk of chunked sees only what the earlier cuts have left") {
  constexpr int64_t kChunk = 24;
  constexpr int64_t kContext = 100;
  const Tokens context = random_tokens(1, kContext);
  const Request request{.question = random_tokens(2, 5),
                        .cells = {cell_keeping("chunked(adakv(snapkv(8)), 24)", 30)},
                        .decoding = {.max_new_tokens = 1}};
  // A context that ends with a chunk shows what was held after that chunk.
  std::map<int64_t, Outcome> after;
  for (const int64_t end : {2 * kChunk, 3 * kChunk, 4 * kChunk, kContext}) {
    after[end] = answers({context.begin(), context.begin() + end}, request)[0];
    REQUIRE(after[end].error == "");
  }
  const Tokens all = joined({context, request.question});
  const int64_t count = std::ssize(all);
  const auto mask = [&](int64_t layer) {
    Tensor seen = at::ones({2, count, count}, at::kBool);
    for (const auto& [end, outcome] : after) {
      seen.slice(1, end).slice(2, 0, end).copy_(marks_of(outcome.kept[layer], end).unsqueeze(1));
    }
    return seen;
  };
  const Outcome& whole = after[kContext];
  CHECK(logit_error(whole.first_logits, dense_pass(tiny_model(), all, mask).logits[-1]) < 1e-4);
  const LayerMask only_at_the_end = hiding_evicted(whole.kept, kContext, count);
  CHECK(logit_error(whole.first_logits, dense_pass(tiny_model(), all, only_at_the_end).logits[-1]) >
        0.01);
  CHECK(whole.measured_ratio == doctest::Approx(0.7));
  CHECK(whole.bytes.peak < 0.6 * whole.bytes.full);
  CHECK_FALSE(whole.evicted_while_decoding);
}

TEST_CASE("chunked peaks at its final size and one layer with a chunk more") {
  const Request request{
      .cells = {cell_keeping("chunked(knorm, 25)", 25), cell_keeping("knorm", 25)},
      .decoding = {.max_new_tokens = 1}};
  const std::vector<Outcome> outcomes = answers(random_tokens(1, 100), request);
  const auto layer_of = [](int64_t entries) { return 2 * (entries * 132 + 16); };
  CHECK(outcomes[0].bytes.peak == 4 * layer_of(25) + layer_of(50));
  CHECK(outcomes[1].bytes.peak == 4 * layer_of(25) + layer_of(100));
}

TEST_CASE("a fork of a policy for long answers goes on as its parent would") {
  const c10::InferenceMode inference;
  const Tokens context = random_tokens(1, 30);
  const Generation generation{.decoding = {.continuation = random_tokens(3, 12)}, .details = true};
  for (const char* press :
       {"rkv(3)", "protected_random(3, 2)", "quantize(triattention(compression_interval=3))"}) {
    CAPTURE(press);
    Sequence parent =
        Sequence::prefill(tiny_model(), context, Compression(cell_keeping(press, 38)));
    parent.generate(generation);
    parent.append(random_tokens(2, 4));
    Sequence twin = parent.fork();
    parent.fork().generate({.decoding = {.continuation = random_tokens(4, 9)}});
    const Outcome outcome = parent.generate(generation);
    REQUIRE(outcome.error == "");
    CHECK(outcome.final_kept[0][0].size() < 38 + 3);
    CHECK(twin.generate(generation).final_kept == outcome.final_kept);
  }
}

TEST_CASE("attention_loss follows a policy whose layers evict together") {
  const Request request{.question = random_tokens(2, 3),
                        .cells = {cell_keeping("triattention(compression_interval=2)", 40),
                                  cell_keeping("triattention", 40)},
                        .decoding = {.continuation = random_tokens(3, 20)}};
  const std::vector<Outcome> outcomes =
      answers(random_tokens(1, 30), request, {.attention_loss = true});
  CHECK(outcomes[0].metrics.at("attention_loss") > 0.01);
  CHECK(outcomes[1].metrics.at("attention_loss") < 1e-5);
}

}  // namespace kvbench::engine
