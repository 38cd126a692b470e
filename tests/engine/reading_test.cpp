// The bytes that an answer reads and holds, and readers inside the engine.
#include "engine/prefill/shared_prefill.h"
#include "engine/sequence.h"
#include "support/dialogue_runs.h"

namespace kvbench::engine {
namespace {

Generation answer_of_length(int64_t tokens) {
  return {.decoding = {.max_new_tokens = tokens, .ignore_eos = true}, .details = true};
}

}  // namespace

TEST_CASE("a step reads the keys and values that are held, its own included") {
  const Request request{.question = random_tokens(2, 4),
                        .cells = {cell_of("none", 0), cell_of("adakv(knorm)", 0.75),
                                  cell_of("h2o", 0.75), cell_of("oracle_topk", 0.75)},
                        .decoding = {.max_new_tokens = 4, .ignore_eos = true}};
  for (const bool share : {true, false}) {
    const std::vector<Outcome> outcomes = answers(random_tokens(1, 200), request, {.share = share});
    // 4 layers of 2 heads; an entry is 16 floats twice. The three steps see 5 to 7 later tokens.
    CHECK(outcomes[0].bytes.read == 8 * 206 * 128);
    CHECK(outcomes[1].bytes.read == 8 * 56 * 128);
    CHECK(outcomes[2].bytes.read == 8 * 51 * 128);
    CHECK(outcomes[3].bytes.read == 8 * 50 * 128);
    // The tail has 8 slots from the start.
    CHECK(outcomes[0].bytes.summed == 4 * 8 * (208 * 132 + 2 * 16));
    CHECK(outcomes[3].bytes.summed == outcomes[0].bytes.summed);
    CHECK(outcomes[3].bytes.compressed == outcomes[3].bytes.full);
    CHECK(outcomes[3].measured_ratio == 0);
    CHECK(outcomes[3].metrics.at("read_budget") == 50);
  }
}

TEST_CASE("a step reads only what is inside the sliding window") {
  const auto model = model::load_model(model::Bundle(test_model_file("tiny_phi3.pt")),
                                       {.device = "cpu", .threads = 2});
  const model::Manifest& manifest = model->manifest();
  REQUIRE(manifest.layers[0].sliding_window == 90);
  const int64_t entry = std::ssize(manifest.layers) * manifest.kv_heads * manifest.head_dim * 8;
  const Request request{.question = random_tokens(2, 100),
                        .cells = {cell_of("none", 0),
                                  {presses::parse_press("h2o"), {.tokens = 500}},
                                  cell_of("streaming_llm", 0.5),
                                  cell_of("oracle_topk", 0.8),
                                  cell_of("quest(4, 0)", 0.8)},
                        .decoding = {.max_new_tokens = 40, .ignore_eos = true}};
  const std::vector<Outcome> alone =
      answers(random_tokens(1, 100), request, {.share = false}, *model);
  for (const int cell : {0, 1, 2}) CHECK(alone[cell].bytes.read == 90 * entry);
  CHECK(alone[3].bytes.read == 19 * entry);
  check_equal(request, answers(random_tokens(1, 100), request, {}, *model), alone);

  // The step at position 100 sees the 50 kept entries but for the 4 sinks, and its own.
  const Request brief{.cells = {cell_of("streaming_llm", 0.5)},
                      .decoding = {.max_new_tokens = 2, .ignore_eos = true}};
  CHECK(answers(random_tokens(1, 100), brief, {}, *model)[0].bytes.read == 47 * entry);
}

TEST_CASE("each answer of a sequence counts its own bytes") {
  const Tokens context = random_tokens(1, 60);
  Sequence sequence = Sequence::prefill(tiny_model(), context, Compression(cell_of("none", 0)));
  const Outcome first = sequence.generate(answer_of_length(4));
  CHECK(first.bytes.read == 8 * 62 * 128);
  // The first token comes from the prefill. The tail then gets 33 slots.
  CHECK(first.bytes.summed == 4 * first.bytes.full + 3 * 8 * (33 * 132 + 16));
  sequence.append(random_tokens(2, 6));
  const Outcome second = sequence.generate(answer_of_length(2));
  CHECK(second.bytes.read == 8 * 71 * 128);
  CHECK(second.bytes.summed == 2 * second.bytes.final);
  CHECK(sequence.generate(answer_of_length(1)).bytes.read == 0);
}

TEST_CASE("a reader shares the context, and takes a question as if a token came at a time") {
  const Tokens context = random_tokens(1, 90);
  const Tokens question = random_tokens(2, 11);
  for (const char* press : {"quest(4, 1)", "oracle_topk", "sparq(4, mean_value=true)"}) {
    const Cell cell = cell_of(press, 0.8);
    Compression compression(cell);
    const SharedPrefill prefill(tiny_model(), context, {}, std::array{&compression});
    CHECK(compression.private_entries() == 0);
    CHECK_FALSE(compression.signature().has_value());
    Sequence whole = prefill.start(compression, 100);
    for (const auto& memory : whole.cache().memories()) CHECK(memory->own().slots() == 0);
    Sequence by_token = whole.fork();
    whole.append(question);
    for (const Token& token : question) by_token.append({&token, 1});
    const Outcome one = whole.generate(answer_of_length(3));
    const Outcome other = by_token.generate(answer_of_length(3));
    CHECK(one.tokens == other.tokens);
    CHECK(one.bytes.read == other.bytes.read);
    CHECK(one.last_logits[0].second == doctest::Approx(other.last_logits[0].second).epsilon(1e-4));
  }
}

TEST_CASE("a step reads the protected entries too") {
  const Request request{.question = random_tokens(2, 4),
                        .cells = {cell_of("protect(h2o)", 0.5)},
                        .decoding = {.max_new_tokens = 3, .ignore_eos = true}};
  CHECK(turn_answers(random_tokens(1, 60), request, {}, {7, 8, 9})[0][0].bytes.read ==
        8 * 31 * 128);
}

TEST_CASE("recompress leaves a reader's cache whole, even once the dialogue exceeds its budget") {
  const Request request{.question = random_tokens(2, 4),
                        .cells = {{presses::parse_press("oracle_topk(1)"), {.tokens = 42}}}};
  const Outcome last = turn_answers(random_tokens(1, 40), as_dialogue(request, false, true))[2][0];
  // The third answer's steps see 63 to 65 entries, of which the first layer reads all.
  CHECK(last.bytes.read == 2 * (64 + 3 * 42) * 128);
  for (const auto& layer : last.final_kept) CHECK(layer[0].size() == 65);
}

TEST_CASE("a reader's attention_loss is the weight of the entries that it does not read") {
  const Tokens context = random_tokens(1, 80);
  const Request request{
      .question = random_tokens(2, 5),
      .cells = {{presses::parse_press("oracle_topk(group=each)"), {.tokens = 9}}}};
  const DensePass full = dense_pass(tiny_model(), joined({context, request.question}));
  const Tensor last_rows = at::stack(full.weights).select(2, -1);
  const auto read = std::get<0>(last_rows.topk(9)).sum(-1).mean().item<double>();
  const Outcome outcome = answers(context, request, {.attention_loss = true})[0];
  CHECK(outcome.metrics.at("attention_loss") == doctest::Approx(1 - read).epsilon(1e-4));
}

}  // namespace kvbench::engine
