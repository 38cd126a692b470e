// A model with recurrent layers. transformers_test.cpp checks its logits.
#include "engine/prefill/prefill.h"
#include "presses/core/replay.h"
#include "support/engine_runs.h"

namespace kvbench::engine {
namespace {

const model::Model& recurrent_model() {
  static const auto model = model::load_model(model::Bundle(test_model_file("tiny_qwen3_5.pt")),
                                              {.device = "cpu", .threads = 2});
  return *model;
}

// Each of 4 layers has 6 matrices of 8 * 20 floats, and the last 3 inputs of 2 * 2 * 8 + 6 * 20.
constexpr int64_t kStateBytes = 4 * (6 * 8 * 20 + 3 * 152) * 4;

}  // namespace

TEST_CASE(
    "a recurrent state is reported apart from the ratio and the cache, and counts in a batch") {
  const Tokens context = random_tokens(1, 100);
  const Request request{.question = random_tokens(2, 3),
                        .cells = {cell_of("knorm", 0.75), cell_of("knorm", 0.5)},
                        .decoding = {.max_new_tokens = 4, .ignore_eos = true}};
  const Outcome outcome = answers(context, request, {}, recurrent_model())[0];
  CHECK(outcome.bytes.state == kStateBytes);
  CHECK(outcome.measured_ratio == 0.75);
  // Two heads in each of 4 attention layers. An entry is 2 * 16 floats and a position.
  CHECK(outcome.bytes.compressed == 8 * (25 * 132 + 16));
  CHECK(outcome.bytes.full == 8 * (100 * 132 + 16));

  // The model tiny has the same cache and no state.
  const auto claimed_by = [&](const model::Model& model) {
    std::vector<Outcome> outcomes;
    Engine engine(model, {});
    submit(engine, context, request, outcomes);
    engine.flush();
    return engine.most_claimed_bytes();
  };
  // The context has one state, and so has each cell.
  CHECK(claimed_by(recurrent_model()) - claimed_by(tiny_model()) == 3 * kStateBytes);
}

TEST_CASE("a replay goes on from the context's recurrent state, and leaves it untouched") {
  const Tokens context = random_tokens(1, 50);
  const Tokens more = random_tokens(2, 9);
  std::vector<Tensor> expected;
  prefill_layers(recurrent_model(), joined({context, more}), 59, {},
                 [&](presses::LayerView& layer, const auto&) {
                   expected.push_back(layer.hidden().slice(0, 50));
                 });
  std::vector<std::shared_ptr<const cache::RaggedCache>> alive;
  const Prefilled replayed = prefill_layers(
      recurrent_model(), context, 50, {}, [&](presses::LayerView& layer, const auto& full) {
        alive.push_back(full);
        layer.replay().run(context);
        CHECK(kernels::largest_difference(layer.replay().run(more).hidden,
                                          expected[layer.place().index]) < 1e-4);
      });
  const Prefilled plain =
      prefill_layers(recurrent_model(), context, 50, {}, [](const auto&, const auto&) {});
  REQUIRE(plain.recurrent.size() == 4);
  for (const auto& [index, state] : plain.recurrent) {
    CHECK(state.matrices.equal(replayed.recurrent.at(index).matrices));
    CHECK(state.last_inputs.equal(replayed.recurrent.at(index).last_inputs));
  }
}

TEST_CASE("with recurrent layers shared equals alone, for questions that a chunk cuts through") {
  const Tokens context = random_tokens(1, 100);
  const Request request = every_kind_of_cell({0.5});
  check_equal(request,
              answers(context, request, {.prefill_chunk = 37, .kl = true}, recurrent_model()),
              answers(context, request, {.share = false}, recurrent_model()));
}

}  // namespace kvbench::engine
