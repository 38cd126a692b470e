// What the engine reports besides the answer: bytes, diagnostics, and why it stopped.
#include "support/engine_runs.h"

namespace kvbench::engine {

TEST_CASE("bytes are those of the entries, their positions and each head's span") {
  const Request request{.question = random_tokens(2, 4),
                        .cells = {cell_of("none", 0), cell_of("adakv(knorm)", 0.75)}};
  const std::vector<Outcome> outcomes = answers(random_tokens(1, 200), request, {.share = false});
  // 4 layers of 2 heads; an entry is 16 floats twice, and a position.
  const int64_t full_layer = 2 * (200 * 132 + 16);
  const int64_t small_layer = 2 * (50 * 132 + 16);
  CHECK(outcomes[0].bytes.full == 4 * full_layer);
  CHECK(outcomes[0].bytes.compressed == 4 * full_layer);
  CHECK(outcomes[1].bytes.compressed == 4 * small_layer);
  // The last layer, whole and compacted, beside the three compacted before it.
  CHECK(outcomes[1].bytes.peak == 4 * small_layer + full_layer);
  // With slots for the question's four tokens and the answer's one.
  CHECK(outcomes[1].bytes.final == 4 * (small_layer + 2 * (5 * 132 + 16)));
}

TEST_CASE("a budget of 64 bounds every head through 512 new tokens") {
  Request request{.decoding = {.max_new_tokens = 512, .ignore_eos = true}};
  for (const char* press :
       {"h2o", "h2o(positions=slot)", "cold_cache", "cold_cache(heavy_hitter)"}) {
    request.cells.push_back({presses::parse_press(press), {.tokens = 64}});
  }
  for (const Outcome& outcome : answers(random_tokens(1, 32), request)) {
    CHECK(outcome.tokens.size() == 512);
    CHECK(outcome.metrics.at("peak_head_entries") <= 65);
    CHECK(outcome.final_kept.at(3).at(1).size() == 64);
    // Three floats of state for each entry at most.
    CHECK(outcome.bytes.peak <= 8 * (65 * (132 + 12) + 16));
  }
}

TEST_CASE("kl, flips and attention_loss are those of dense passes over the uncompressed answer") {
  const Tokens context = random_tokens(1, 80);
  const Request request{.question = random_tokens(2, 5),
                        .cells = {cell_of("none", 0), cell_of("knorm", 0.75), cell_of("h2o", 0.75)},
                        .decoding = {.max_new_tokens = 8, .ignore_eos = true}};
  const std::vector<Outcome> plain = answers(context, request);
  const Tokens all = joined({context, request.question, plain[0].tokens});
  const DensePass full = dense_pass(tiny_model(), all);
  const LayerMask mask = hiding_evicted(plain[1].kept, 80, 93);
  const Tensor p = full.logits.slice(0, 84, 92).log_softmax(1, at::kDouble);
  const Tensor q = dense_pass(tiny_model(), all, mask).logits.slice(0, 84, 92).log_softmax(1);
  const auto kl = p.exp().mul(p.sub(q)).sum(1).mean().item<double>();
  const auto flips = p.argmax(1).ne(q.argmax(1)).mean(at::kDouble).item<double>();
  double lost = 0;
  for (int64_t layer = 0; layer < 4; ++layer) {
    const Tensor hidden = mask(layer).logical_not().repeat_interleave(3, 0);
    lost += full.weights[layer].mul(hidden).slice(1, 84, 92).sum(2).mean().item<double>() / 4;
  }
  REQUIRE(flips > 0);

  for (const bool share : {true, false}) {
    const auto measured =
        answers(context, request, {.share = share, .kl = true, .attention_loss = true});
    for (const char* name : {"kl", "top1_flips", "attention_loss"}) {
      CHECK(measured[0].metrics.at(name) < 1e-6);
    }
    CHECK(measured[1].metrics.at("kl") == doctest::Approx(kl).epsilon(1e-4));
    CHECK(measured[1].metrics.at("top1_flips") == doctest::Approx(flips));
    CHECK(measured[1].metrics.at("attention_loss") == doctest::Approx(lost).epsilon(1e-4));
    CHECK(measured[2].metrics.at("attention_loss") > 0.1);
    CHECK(measured[2].metrics.at("attention_loss") < 1);
    for (size_t cell = 0; cell < 3; ++cell) CHECK(measured[cell].tokens == plain[cell].tokens);
  }
}

TEST_CASE("a long answer also gives attention_loss over its first 500 steps") {
  const auto measured = [](int64_t tokens) {
    const Request request{.question = random_tokens(2, 2),
                          .cells = {cell_of("knorm", 0.5)},
                          .decoding = {.max_new_tokens = tokens, .ignore_eos = true}};
    return answers(random_tokens(1, 20), request, {.attention_loss = true})[0].metrics;
  };
  const auto longer = measured(560);
  CHECK(longer.at("attention_loss_500") == doctest::Approx(measured(500).at("attention_loss")));
  // The context's share of attention shrinks as the answer grows.
  CHECK(longer.at("attention_loss") < longer.at("attention_loss_500"));
}

TEST_CASE("what a policy warns of while decoding reaches the outcome") {
  const Request request{
      .question = random_tokens(2, 9),
      .cells = {{presses::parse_press("decoding(snapkv(window_size=8), compression_interval=1)"),
                 {.tokens = 5}}}};
  const Outcome outcome = answers(random_tokens(1, 20), request)[0];
  CHECK(outcome.warnings.at(0).starts_with(
      "the budget is smaller than the tokens that the press pins"));
}

TEST_CASE("evidence is counted, and can be put back at the same budget") {
  Request request{.question = random_tokens(2, 3),
                  .cells = {cell_of("streaming_llm", 0.9)},
                  .evidence = {2, 50, 51, 99}};
  const Tokens context = random_tokens(1, 100);
  // Four sinks and the last five.
  CHECK(answers(context, request)[0].metrics.at("evidence_kept") == 0.5);
  request.restore_evidence = true;
  CHECK(answers(context, request)[0].kept[0][0] == std::vector{0, 1, 2, 3, 50, 51, 97, 98, 99});
}

TEST_CASE("an answer ends at its length or its stop rule, and one failing cell spares the rest") {
  Request request{.question = random_tokens(2, 3),
                  .cells = {cell_of("snapkv", 0.5), cell_of("knorm", 0.5)},
                  .decoding = {.max_new_tokens = 6, .ignore_eos = true}};
  const std::vector<Outcome> outcomes = answers(random_tokens(1, 20), request);
  CHECK(outcomes[0].error.starts_with("snapkv"));
  CHECK(outcomes[1].finish_reason == "length");
  CHECK(outcomes[1].tokens.size() == 6);
  request.decoding.stop = [](std::span<const Token> answer) { return answer.size() == 2; };
  const Outcome stopped = answers(random_tokens(1, 20), request)[1];
  CHECK(stopped.finish_reason == "stop");
  CHECK(stopped.tokens == Tokens(outcomes[1].tokens.begin(), outcomes[1].tokens.begin() + 2));
}

}  // namespace kvbench::engine
