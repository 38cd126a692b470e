#include <fstream>

#include "base/json.h"
#include "engine/sequence.h"
#include "support/engine_runs.h"

namespace kvbench::engine {
namespace {

// What transformers makes of 150 tokens: a context, a question up to token 130, then single ones.
struct Expected {
  explicit Expected(const std::string& name)
      : json(Json::parse(std::ifstream(test_model_file(name + ".expected.json")))),
        tokens(json["tokens"].get<Tokens>()) {}

  [[nodiscard]] Tokens part(int64_t begin, int64_t end) const {
    return {tokens.begin() + begin, tokens.begin() + end};
  }

  Json json;
  Tokens tokens;
};

Tensor logits_in(const Json& run, const char* key) {
  return to_tensor(run.at(key).get<std::vector<float>>());
}

// The runs are decoded as one batch, so that its rows can lie on both sides of LongRoPE's switch.
void check_runs(const model::Model& model, const Expected& expected, double tolerance) {
  const Json& runs = expected.json["runs"];
  REQUIRE(runs.size() == 2);
  std::vector<std::vector<Outcome>> outcomes(runs.size());
  Engine engine(model, {.prefill_chunk = 37, .details = true});
  for (size_t i = 0; i < runs.size(); ++i) {
    const int64_t context = runs[i]["context"];
    submit(engine, expected.part(0, context),
           {.question = expected.part(context, 131),
            .cells = {cell_of("none", 0)},
            .decoding = {.continuation = joined({expected.part(131, 150), {0}})}},
           outcomes[i]);
  }
  engine.flush();
  for (size_t i = 0; i < runs.size(); ++i) {
    const Outcome& outcome = outcomes[i][0];
    CHECK(logit_error(outcome.first_logits, logits_in(runs[i], "first_logits")) < tolerance);
    CHECK(logit_error(outcome.last_logits, logits_in(runs[i], "last_logits")) < tolerance);
    CHECK(std::abs(outcome.negative_log_likelihood - runs[i].at("loss").get<double>()) <
          5 * tolerance);
  }
}

}  // namespace

TEST_CASE("exported models give transformers' logits, in prefill and while decoding") {
  for (const std::string name : {"tiny",
                                 "tiny_llama3",
                                 "tiny_spm",
                                 "tiny_mistral",
                                 "tiny_mistral_nemo",
                                 "tiny_qwen2",
                                 "tiny_qwen3",
                                 "tiny_phi3",
                                 "tiny_phi4",
                                 "tiny_gemma3",
                                 "tiny_gemma3_vision",
                                 "tiny_qwen3_moe",
                                 "tiny_mixtral",
                                 "tiny_ministral",
                                 "tiny_glm",
                                 "tiny_glm4",
                                 "tiny_olmo2",
                                 "tiny_olmo3",
                                 "tiny_smollm3",
                                 "tiny_gpt_oss",
                                 "tiny_qwen3_5",
                                 "tiny_qwen3_5_moe",
                                 "tiny_qwen3_next"}) {
    CAPTURE(name);
    const Expected expected(name);
    const model::Bundle bundle(test_model_file(name + ".pt"));
    for (const auto& [dtype, tolerance] : {std::pair{"float32", 1e-4}, {"bfloat16", 0.25}}) {
      CAPTURE(tolerance);
      check_runs(*model::load_model(bundle, {.dtype = dtype, .threads = 2}), expected, tolerance);
    }
  }
}

TEST_CASE("a second question on a fork, after an answer, gives transformers' logits") {
  // The longer second question takes tiny_phi3 past its window and LongRoPE's switch.
  for (const std::string name :
       {"tiny", "tiny_qwen3", "tiny_phi3", "tiny_gemma3", "tiny_qwen3_moe", "tiny_mixtral",
        "tiny_ministral", "tiny_glm", "tiny_glm4", "tiny_olmo2", "tiny_olmo3", "tiny_smollm3",
        "tiny_gpt_oss", "tiny_qwen3_5", "tiny_qwen3_5_moe", "tiny_qwen3_next"}) {
    CAPTURE(name);
    const Expected expected(name);
    const auto model = model::load_model(model::Bundle(test_model_file(name + ".pt")),
                                         {.device = "cpu", .threads = 2});
    const Json& turns = expected.json["turns"];
    const Tokens context = expected.part(0, 100);

    Sequence sequence = Sequence::prefill(*model, context, Compression(cell_of("none", 0)));
    sequence.append(expected.part(100, 110));
    const Outcome answer =
        sequence.generate({.decoding = {.max_new_tokens = 5, .ignore_eos = true}});
    CHECK(answer.tokens == turns[0]["answer"].get<Tokens>());
    Sequence fork = sequence.fork();

    // Each gets its own second question, and sees nothing of the other's.
    for (const auto& [branch, turn] : {std::pair{&fork, &turns[0]}, {&sequence, &turns[1]}}) {
      Tensor logits;
      branch->append(turn->at("second_question").get<Tokens>());
      branch->generate({.on_step = [&](const Step& step) { logits = step.logits; }});
      CHECK(kernels::largest_difference(logits, logits_in(*turn, "logits")) < 1e-4);
    }
  }
}

TEST_CASE("snapkv keeps what the weights of transformers' eager attention imply") {
  for (const std::string name :
       {"tiny", "tiny_qwen3_moe", "tiny_mixtral", "tiny_ministral", "tiny_glm", "tiny_glm4",
        "tiny_olmo2", "tiny_olmo3", "tiny_smollm3", "tiny_gpt_oss", "tiny_qwen3_5",
        "tiny_qwen3_5_moe", "tiny_qwen3_next"}) {
    CAPTURE(name);
    const Expected expected(name);
    const auto model = model::load_model(model::Bundle(test_model_file(name + ".pt")),
                                         {.device = "cpu", .threads = 2});
    // Beside its window of 8 it keeps 12 entries, which is fewer than any sliding window shows.
    Cell cell = cell_of("snapkv(window_size=8, kernel_size=1)", 0);
    cell.budget = {.tokens = 20};
    const Request request{.question = expected.part(100, 101), .cells = {cell}};
    const Outcome outcome = answers(expected.part(0, 100), request, {}, *model)[0];
    REQUIRE(outcome.error == "");
    for (int64_t layer = 0; layer < model->layers(); ++layer) {
      if (!model->manifest().layers[layer].pressed) continue;
      const Json& heads = expected.json["snapkv"]["scores"].at(layer);
      for (int64_t head = 0; head < model->manifest().kv_heads; ++head) {
        const Tensor scores = to_tensor(heads.at(head).get<std::vector<float>>());
        const Tensor best = std::get<0>(std::get<1>(scores.topk(12)).sort());
        const Tensor kept = to_tensor(outcome.kept[layer][head]).to(at::kLong);
        CHECK(kept.equal(at::cat({best, at::arange(92, 100)})));
      }
    }
  }
}

TEST_CASE("the tests' dense pass gives transformers' logits") {
  const Expected expected("tiny");
  CHECK(kernels::largest_difference(dense_pass(tiny_model(), expected.tokens).logits[149],
                                    logits_in(expected.json["runs"][0], "last_logits")) < 1e-4);
}

}  // namespace kvbench::engine
