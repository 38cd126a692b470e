// What is measured and charged, never how long it takes.
#include "engine/measure/timing.h"

#include "engine/measure/forecast.h"
#include "engine/measure/peak_memory.h"
#include "support/engine_runs.h"

namespace kvbench::engine {
namespace {

Request query_for(std::vector<Cell> cells) {
  return {.question = random_tokens(2, 4),
          .cells = std::move(cells),
          .decoding = {.max_new_tokens = 40, .ignore_eos = true}};
}

JobSource copies_of(const Request& request, int64_t contexts) {
  return [=]() mutable {
    if (contexts-- <= 0) return std::vector<Job>{};
    return std::vector<Job>{{random_tokens(contexts, 100), {request}}};
  };
}

}  // namespace

TEST_CASE("timing changes no answer, and repeats a pass only to charge for its statistics") {
  const Tokens context = random_tokens(1, 100);
  for (const auto& [press, wants_statistics] : {std::pair{"knorm", false},
                                                {"snapkv(window_size=8)", false},
                                                {"observed_attention", true},
                                                {"entropy_budget", true}}) {
    INFO(std::string(press));
    const Request request = query_for({cell_of(press, 0.5)});
    const TimedAnswer timed = time_alone(tiny_model(), {}, {context, {request}});
    const Outcome plain = answers(context, request, {.share = false}).at(0);
    CHECK(timed.outcome.tokens == plain.tokens);
    CHECK(timed.outcome.kept_hash == plain.kept_hash);
    CHECK((timed.phases.repeated > 0) == wants_statistics);
    CHECK(timed.question > 0);
  }
}

TEST_CASE("a forecast takes contexts until they fill a wave") {
  const auto contexts_taken = [](int64_t cells, int64_t contexts, const EngineOptions& options) {
    std::vector<Cell> all;
    all.reserve(cells);
    for (int64_t cell = 0; cell < cells; ++cell) all.push_back(cell_of("knorm", 0.02 * cell));
    return forecast_wave(tiny_model(), options, copies_of(query_for(all), contexts), 0).contexts;
  };
  CHECK(contexts_taken(2, 3, {}) == 3);
  CHECK(contexts_taken(2, 50, {.share = false}) == 1);
  // So small that every cell is a wave.
  CHECK(contexts_taken(2, 50, {.memory_limit = 1000}) == 1);
  CHECK(contexts_taken(20, 50, {}) < 10);
}

TEST_CASE("presses run on a model's first layers, so a forecast covers them") {
  const model::Model shallow = tiny_model().first_layers(2);
  Request request = query_for(prefill_cells({0.5}));
  std::ranges::copy(decode_cells(), std::back_inserter(request.cells));
  request.decoding.max_new_tokens = 3;
  for (const Outcome& outcome : answers(random_tokens(1, 100), request, {}, shallow)) {
    CHECK(outcome.error == "");
    CHECK(outcome.kept.size() == 2);
  }
}

TEST_CASE("a peak of memory counts until it is restarted") {
  constexpr int64_t kBytes = 128 << 20;
  if (!restart_peak_memory(tiny_model())) return;  // only Linux can
  const int64_t before = peak_memory(tiny_model()).resident;
  const int64_t with_block = [] {
    const std::vector<char> block(kBytes, 1);
    return peak_memory(tiny_model()).resident;
  }();
  CHECK(with_block > before + kBytes / 2);
  CHECK(peak_memory(tiny_model()).resident > before + kBytes / 2);
  restart_peak_memory(tiny_model());
  CHECK(peak_memory(tiny_model()).resident < before + kBytes / 2);
}

}  // namespace kvbench::engine
