// Presses on models with sliding windows, LongRoPE or experts.
#include "support/engine_runs.h"

namespace kvbench::engine {
namespace {

std::shared_ptr<const model::Model> model_named(const std::string& name) {
  return model::load_model(model::Bundle(test_model_file(name + ".pt")),
                           {.device = "cpu", .threads = 2});
}

// 16 tokens follow the context: the last one generated is not fed.
Request asking(std::vector<Cell> cells) {
  return {.question = random_tokens(2, 7),
          .cells = std::move(cells),
          .decoding = {.max_new_tokens = 10, .ignore_eos = true}};
}

// The tiny Gemma has 14 layers of two heads, and layers 5 and 11 are full.
std::vector<double> gemma_shares(double first, double second) {
  std::vector<double> shares(28, 1);
  shares[10] = shares[11] = first;
  shares[22] = shares[23] = second;
  return shares;
}

}  // namespace

TEST_CASE("shared equals alone beyond a window and LongRoPE's switch") {
  std::vector<Cell> cells;
  for (const char* press :
       {"snapkv(window_size=8)", "adakv(expected_attention)", "observed_attention",
        "entropy_budget", "lighttransfer(n_recent=16, n_last=8)", "h2o", "h2o(positions=slot)",
        "cold_cache(l2, prompt=feed)", "decoding(knorm, compression_interval=4)",
        "quantize(knorm, bits=8)"}) {
    cells.push_back(cell_of(press, 0.6));
  }
  const Request request = asking(cells);
  const Tokens context = random_tokens(1, 130);
  for (const std::string name : {"tiny_phi3", "tiny_phi4", "tiny_gemma3"}) {
    CAPTURE(name);
    const auto model = model_named(name);
    check_equal(request, answers(context, request, {.attention_loss = true}, *model),
                answers(context, request, {.share = false}, *model));
  }
}

TEST_CASE("shared equals alone on a model with experts") {
  const auto model = model_named("tiny_qwen3_moe");
  const Request request = every_kind_of_cell({0.5});
  const Tokens context = random_tokens(1, 100);
  check_equal(request, answers(context, request, {}, *model),
              answers(context, request, {.share = false}, *model));
}

TEST_CASE("a pressed layer's window goes by position, not by slot") {
  const auto model = model_named("tiny_mistral");
  const Tokens context = random_tokens(1, 100);
  const Request request = asking({cell_of("knorm", 0.5)});
  const Outcome outcome = answers(context, request, {.share = false}, *model)[0];
  CHECK(outcome.measured_ratio == 0.5);
  const LayerMask kept = hiding_evicted(outcome.kept, 100, 107);
  const Tensor window = at::ones({107, 107}, at::kBool).triu(1 - 48);
  const DensePass dense =
      dense_pass(*model, joined({context, request.question}),
                 [&](int64_t layer) { return kept(layer).logical_and(window); });
  CHECK(logit_error(outcome.first_logits, dense.logits[106]) < 1e-4);
}

TEST_CASE("expired entries count as bytes until they are freed") {
  // Four heads in all. An entry is 2 * 16 floats and a position, and a head's span is 16 bytes.
  const auto bytes = [](int64_t entries, int64_t spans) {
    return 4 * (132 * entries + 16 * spans);
  };
  const Request request = asking({cell_of("none", 0), cell_of("streaming_llm", 0.75),
                                  cell_of("decoding(knorm, target_size=200)", 0)});
  const auto outcomes = answers(random_tokens(1, 100), request, {}, *model_named("tiny_mistral"));
  // The window of 48 reaches back to position 53, and those entries stay. The tail has 17 slots.
  CHECK(outcomes[0].bytes.full == bytes(47, 1));
  CHECK(outcomes[0].bytes.compressed == bytes(47, 1));
  CHECK(outcomes[0].bytes.final == bytes(47 + 17, 2));
  // Of its 25 entries, the 4 sinks have expired.
  CHECK(outcomes[1].bytes.compressed == bytes(21, 1));
  CHECK(outcomes[1].measured_ratio == 0.75);
  // A policy owns its entries, and this one evicts none.
  CHECK(outcomes[2].bytes.compressed == bytes(100, 1));
}

TEST_CASE("a long answer's expired entries are freed, which is no eviction and changes no logit") {
  const auto model = model_named("tiny_mistral");
  const Tokens context = random_tokens(1, 20);
  Request request = asking({cell_of("none", 0), cell_of("decoding(knorm, target_size=999)", 0)});
  request.decoding.continuation = random_tokens(3, 200);
  for (const bool share : {true, false}) {
    const auto outcomes = answers(context, request, {.share = share}, *model);
    // The context, and a tail of one window and at most 16 further slots.
    CHECK(outcomes[0].bytes.final <= 4 * (132 * (20 + 47 + 16) + 32));
    CHECK(outcomes[0].bytes.final >= 4 * (132 * (20 + 47) + 32));
    CHECK_FALSE(outcomes[0].evicted_while_decoding);
    // The second cell frees nothing.
    CHECK(outcomes[1].bytes.final >= 4 * 132 * (20 + 7 + 199));
    CHECK(outcomes[0].final_kept == outcomes[1].final_kept);
    CHECK(outcomes[0].negative_log_likelihood ==
          doctest::Approx(outcomes[1].negative_log_likelihood).epsilon(1e-5));
  }
}

TEST_CASE("Gemma's windowed layers are not pressed, and stand outside the ratio") {
  Request request = asking({cell_of("streaming_llm", 0.75),
                            cell_of("lighttransfer(n_initial=4, n_recent=16, n_last=8)", 0.4)});
  request.evidence = {50};
  const auto outcomes = answers(random_tokens(1, 100), request, {}, *model_named("tiny_gemma3"));
  CHECK(outcomes[0].layer_metrics.at("kept_share") == gemma_shares(0.25, 0.25));
  CHECK(outcomes[0].measured_ratio == 0.75);
  CHECK(outcomes[0].metrics.at("evidence_kept") == 0);
  // Two heads in each of 12 windowed and 2 full layers; entries of 2 * 32 floats and a position.
  CHECK(outcomes[0].bytes.compressed == 2 * ((12 * 15 + 2 * 25) * 260 + 14 * 16));
  CHECK(outcomes[0].bytes.full == 2 * ((12 * 15 + 2 * 100) * 260 + 14 * 16));
  // One of the two full layers is cut to 20 entries.
  CHECK(outcomes[1].measured_ratio == doctest::Approx(0.4));
}

TEST_CASE("patterns over layers count Gemma's pressed layers") {
  const Request request = asking({cell_of("layer_presses([knorm, none], expand=cycle)", 0.5),
                                  cell_of("layer_budget(knorm, shape=[3, 1], expand=cycle)", 0.5),
                                  cell_of("layer_budget(knorm, shape=[1, 4])", 0.5)});
  const auto model = model_named("tiny_gemma3");
  const auto outcomes = answers(random_tokens(1, 100), request, {}, *model);
  CHECK(outcomes[0].layer_metrics.at("kept_share") == gemma_shares(0.5, 1));
  CHECK(outcomes[1].layer_metrics.at("kept_share") == gemma_shares(0.75, 0.25));
  CHECK(outcomes[2].layer_metrics.at("kept_share") == gemma_shares(0.2, 0.8));
  // Seven divides the 14 layers.
  const presses::ConfiguredPress seven =
      presses::parse_press("layer_budget(knorm, shape=[1, 1, 1, 1, 1, 1, 1])");
  CHECK_THROWS_WITH(presses::check_press(seven, model->manifest(), {.ratio = 0.5}),
                    "layer_budget: a list of 7 does not divide the model's 2 pressed layers");
  // Stored answers of these presses stay valid on the models whose layers are all pressed.
  CHECK(presses::revision_on(model->manifest(), seven) != seven.revision);
  CHECK(presses::revision_on(model_named("tiny_mistral")->manifest(), seven) == seven.revision);
}

TEST_CASE("a context is one pass for LongRoPE, however it is fed") {
  const Request request =
      asking({cell_of("none", 0), cell_of("h2o(positions=slot)", 0),
              cell_of("lagkv_stream(retain=1, lag_size=8, prefill=chunked)", 0)});
  const auto outcomes = answers(random_tokens(1, 150), request, {}, *model_named("tiny_phi4"));
  for (const Outcome& outcome : outcomes) {
    REQUIRE(outcome.error == "");
    CHECK(outcome.first_logits[0].second ==
          doctest::Approx(outcomes[0].first_logits[0].second).epsilon(1e-4));
  }
}

TEST_CASE("passing LongRoPE's switch after the context gives a warning") {
  const auto model = model_named("tiny_phi4");
  const auto warnings = [&](int64_t context) {
    return answers(random_tokens(1, context), asking({cell_of("none", 0)}), {}, *model)[0].warnings;
  };
  // The switch is at 140 tokens.
  CHECK(warnings(124).empty());
  CHECK(warnings(125).at(0).find("LongRoPE's switch") != std::string::npos);
  CHECK(warnings(141).empty());
}

}  // namespace kvbench::engine
