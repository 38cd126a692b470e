// Draws, refills and repeats on the stand-in device.
#include "cuda/device_runs.h"
#include "cuda/stand_in.h"
#include "kernels/sampling.h"
#include "support/sorted_draws.h"

namespace kvbench::kernels {

TEST_CASE("both backends draw the tokens that sorting draws, without a wait") {
  const DrawCases cases = draw_cases(1003, 220);
  for (const char* backend : {"own", "aten"}) {
    const auto model = load_on_gpu("tiny.pt", "float32", backend);
    const Tensor logits = upload(cases.logits, model->options().device());
    Tensor tokens;
    CHECK(rise_of(&StandIn::waits,
                  [&] { tokens = draw_tokens(logits, logits.argmax(1), cases.draws); }) == 0);
    CHECK(to_vector<int64_t>(tokens) == cases.tokens);
  }
}

TEST_CASE("a step that draws and measures kl waits once for all cells") {
  const auto model = load_on_gpu("tiny.pt", "float32", "aten");
  engine::Request request{.question = random_tokens(2, 1),
                          .cells = {cell_of("knorm", 0.5), cell_of("knorm", 0.75)},
                          .decoding = {.ignore_eos = true}};
  const auto waits_for = [&](int64_t tokens) {
    request.decoding.max_new_tokens = tokens;
    return rise_of(&StandIn::waits, [&] {
      answers(random_tokens(1, 20), request, {.sampling = {1, 0.9}, .kl = true}, *model);
    });
  };
  // The uncompressed answer has steps of its own.
  CHECK(waits_for(6) - waits_for(3) == 3 * 2);
}

TEST_CASE("on a GPU, contexts with many cells share their steps") {
  const auto model = load_on_gpu("tiny.pt", "float32", "aten");
  engine::Request request{.decoding = {.max_new_tokens = 1}};
  for (int64_t kept = 1; kept <= 41; ++kept) {
    request.cells.push_back({presses::parse_press("knorm"), {.tokens = kept}});
  }
  engine::Engine engine(*model, {});
  std::vector<std::vector<engine::Outcome>> outcomes(3);
  for (int job = 0; job < 3; ++job) {
    submit(engine, random_tokens(job, 45), request, outcomes[job]);
    CHECK(outcomes[0][0].error == (job < 2 ? "never delivered" : ""));
  }
}

TEST_CASE("CUDA graphs follow a batch that is refilled, and dialogues that change their turn") {
  const auto model = load_on_gpu("tiny.pt", "float32", "aten");
  const auto outcomes_on = [](const model::Model& chosen) {
    std::vector<engine::Request> requests;
    for (const int64_t length : {20, 3, 9}) {
      const engine::Decoding decoding{.max_new_tokens = length, .ignore_eos = true};
      requests.push_back({.question = random_tokens(length, 1),
                          .cells = {cell_of("knorm", 0.5)},
                          .decoding = decoding,
                          .later_turns = {{random_tokens(2, 1), 0, decoding}}});
    }
    std::map<std::pair<size_t, int64_t>, Tokens> tokens;
    // The context and the first two requests fit. A token takes 1,056 bytes, and a turn has a fork.
    engine::Engine engine(chosen, {.memory_limit = int64_t{20 + 2 * (22 + 11)} * 1056});
    engine.submit({random_tokens(1, 20), requests,
                   [&](size_t request, size_t, const engine::Outcome& outcome) {
                     CHECK(outcome.error == "");
                     tokens[{request, outcome.turn}] = outcome.tokens;
                   }});
    engine.flush();
    return tokens;
  };
  const auto compare = [&] { CHECK((outcomes_on(*model) == outcomes_on(tiny_model()))); };
  CHECK(rise_of(&StandIn::graph_launches, compare) > 0);
}

TEST_CASE("repeats take their question and their own prefill through the model once") {
  const auto model = load_on_gpu("tiny.pt", "float32", "aten");
  const engine::Request request{
      .question = random_tokens(2, 8),
      .cells = {cell_of("lagkv_stream(lag_size=8, prefill=chunked)", 0.5)}};
  const auto activations_of = [&](size_t repeats) {
    int64_t calls = 0;
    size_t answered = 0;
    const Setting<std::function<void(const std::string&)>> counting(
        stand_in().before_operator,
        [&](const std::string& name) { calls += name == "aten::silu" ? 1 : 0; });
    engine::Engine engine(*model, {.prefill_chunk = 4});
    engine.submit({random_tokens(1, 40), std::vector(repeats, request),
                   [&](size_t, size_t, const engine::Outcome& outcome) {
                     answered += outcome.tokens.size();
                   }});
    engine.flush();
    CHECK(answered == repeats);
    return calls;
  };
  const int64_t once = activations_of(1);
  CHECK(once > 0);
  CHECK(activations_of(5) == once);
}

}  // namespace kvbench::kernels
