// Sequences join and leave a running batch, and repeats share their start.
#include "support/dialogue_runs.h"

namespace kvbench::engine {
namespace {

// The outcomes of one job with several requests, by request and then by turn and cell.
std::vector<std::vector<Outcome>> answers_together(const Tokens& context,
                                                   const std::vector<Request>& requests,
                                                   EngineOptions options) {
  options.details = true;
  std::vector<std::vector<Outcome>> outcomes;
  outcomes.reserve(requests.size());
  for (const Request& request : requests) {
    outcomes.emplace_back(request.turns() * request.cells.size(), Outcome{.error = "missing"});
  }
  const auto store = [&](size_t request, size_t cell, const Outcome& outcome) {
    outcomes[request].at(outcome.turn * requests[request].cells.size() + cell) = outcome;
  };
  Engine engine(tiny_model(), options);
  engine.submit({context, requests, store, 3});
  engine.flush();
  CHECK((options.memory_limit == 0 || engine.most_claimed_bytes() <= options.memory_limit));
  return outcomes;
}

// Compares with an engine that gets only this request, and runs each of its cells alone.
void check_as_alone(const Tokens& context, const Request& request, EngineOptions options,
                    const std::vector<Outcome>& actual) {
  options.share = false;
  auto next = actual.begin();
  for (const std::vector<Outcome>& expected : turn_answers(context, request, options)) {
    check_equal(request, {next, next + std::ssize(expected)}, expected);
    for (const Outcome& outcome : expected) {
      REQUIRE(next->metrics.size() == outcome.metrics.size());
      for (const auto& [name, value] : outcome.metrics) {
        CHECK(next->metrics.at(name) == doctest::Approx(value).epsilon(1e-3));
      }
      ++next;
    }
  }
}

}  // namespace

TEST_CASE("later contexts take the places of finished answers, while a long one goes on") {
  constexpr size_t kJobs = 70;
  EngineOptions options{.sampling = {.temperature = 1}, .details = true};
  SUBCASE("by count") {}
  SUBCASE("by memory") { options.memory_limit = 800000; }
  const auto request_of = [](size_t job) {
    return Request{.question = random_tokens(job, 1),
                   .cells = {cell_of(job % 2 == 0 ? "knorm" : "h2o", 0.5)},
                   .decoding = {.max_new_tokens = job == 0 ? 60 : 1 + int64_t(job % 3),
                                .ignore_eos = true,
                                .sampling_seed = job}};
  };
  Engine engine(tiny_model(), options);
  std::vector<std::vector<Outcome>> outcomes(kJobs);
  for (size_t job = 0; job < kJobs; ++job) {
    submit(engine, random_tokens(job, 20), request_of(job), outcomes[job]);
    if (job != 40) continue;
    CHECK(outcomes[0][0].error == "never delivered");
    CHECK(outcomes[3][0].error == "");
  }
  engine.flush();
  CHECK((options.memory_limit == 0 || engine.most_claimed_bytes() <= options.memory_limit));
  for (size_t job = 0; job < kJobs; job += 3) {
    check_as_alone(random_tokens(job, 20), request_of(job), options, outcomes[job]);
  }
}

TEST_CASE("repeats answer as they do alone, for every kind of cell") {
  const Tokens context = random_tokens(1, 50);
  const EngineOptions options{.sampling = {.temperature = 1, .top_p = 0.9}};
  std::vector<Request> repeats(3, every_kind_of_cell({0.5}));
  for (size_t repeat = 0; repeat < repeats.size(); ++repeat) {
    repeats[repeat].decoding = {.max_new_tokens = 4, .ignore_eos = true, .sampling_seed = repeat};
  }
  // A resumed run lacks other cells in each repeat.
  repeats[0].cells.erase(repeats[0].cells.begin() + 3);
  std::ranges::reverse(repeats[2].cells);
  const auto outcomes = answers_together(context, repeats, options);
  check_as_alone(context, repeats[2], options, outcomes[2]);
  CHECK(outcomes[0][0].tokens != outcomes[1][0].tokens);
}

TEST_CASE("dialogues whose answers end at different steps measure kl as they do alone") {
  const Tokens context = random_tokens(1, 40);
  EngineOptions options{.sampling = {.temperature = 1}, .kl = true};
  Request request{.question = random_tokens(2, 5),
                  .cells = {cell_of("knorm", 0.75), cell_of("h2o", 0.75), cell_of("tova", 0.5)}};
  SUBCASE("with their own history") { request = as_dialogue(request, true, true); }
  SUBCASE("with gold history, and memory for few") {
    request = as_dialogue(request, false, false);
    options.memory_limit = 500000;
  }
  std::vector<Request> repeats(2, request);
  for (size_t repeat = 0; repeat < repeats.size(); ++repeat) {
    Decoding& first = repeats[repeat].decoding;
    first.max_new_tokens = 20;
    first.sampling_seed = repeat;
    first.stop = [](std::span<const Token> answer) { return answer.back() % 8 == 0; };
  }
  const auto outcomes = answers_together(context, repeats, options);
  CHECK(outcomes[1][0].tokens.size() != outcomes[1][1].tokens.size());
  for (size_t repeat = 0; repeat < repeats.size(); ++repeat) {
    check_as_alone(context, repeats[repeat], options, outcomes[repeat]);
  }
}

}  // namespace kvbench::engine
