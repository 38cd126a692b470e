// What is measured and charged, never how long it takes.
#include "engine/measure/timing.h"

#include "engine/measure/peak_memory.h"
#include "support/engine_runs.h"

namespace kvbench::engine {
namespace {

Request query_for(std::vector<Cell> cells) {
  return {.question = random_tokens(2, 4),
          .cells = std::move(cells),
          .decoding = {.max_new_tokens = 40, .ignore_eos = true}};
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
