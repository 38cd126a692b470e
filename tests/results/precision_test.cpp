// The rule by which a cell stops, and the comparison of cells that stopped at different counts.
#include "results/analysis/precision.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "base/scan.h"
#include "results/analysis/compare.h"
#include "results/analysis/leaderboard.h"
#include "results/analysis/recommendation.h"
#include "results/render/table.h"
#include "support.h"

namespace kvbench::results {
namespace {

constexpr int64_t kCap = 500;

Stratum right_or_wrong(int64_t correct, int64_t all) {
  Stratum scores;
  for (int64_t at = 0; at < all; ++at) {
    const auto id = static_cast<uint64_t>(at);
    scores.samples.push_back({.context = id, .sample = id, .value = at < correct ? 100.0 : 0.0});
  }
  return scores;
}

// A count of right answers at which a cell ends, and how many sequences of answers lead to it.
struct Ending {
  int64_t correct;
  double sequences;
  Estimate score;
};

// Follows every sequence of right and wrong answers through the rule, so no chance is involved.
std::vector<Ending> endings_at(double precision) {
  std::vector<Ending> endings;
  std::vector<double> going{1};  // sequences, by their right answers
  for (int64_t taken = 0; taken < kCap;) {
    for (const int64_t end = std::min(kCap, next_judged_at(taken)); taken < end; ++taken) {
      going.push_back(0);
      for (int64_t correct = taken + 1; correct > 0; --correct)
        going[correct] += going[correct - 1];
    }
    for (int64_t correct = 0; correct <= taken; ++correct) {
      if (going[correct] == 0) continue;
      const Stratum scores = right_or_wrong(correct, taken);
      if (taken < kCap && !is_precise(scores, precision)) continue;
      endings.push_back(
          {correct, std::exchange(going[correct], 0), *estimate({&scores, 1}, Scale::kPercent)});
    }
  }
  return endings;
}

struct Expectation {
  double chance = 0;
  double samples = 0;
  double coverage = 0;
  double bias = 0;
};

Expectation expectation_at(double truth, const std::vector<Ending>& endings) {
  Expectation expected;
  for (const auto& [correct, sequences, score] : endings) {
    const double chance = sequences * std::pow(truth / 100, correct) *
                          std::pow(1 - (truth / 100), score.samples - correct);
    expected.chance += chance;
    expected.samples += chance * static_cast<double>(score.samples);
    expected.coverage += score.ci95->low <= truth && truth <= score.ci95->high ? 100 * chance : 0;
    expected.bias += chance * (score.mean - truth);
  }
  return expected;
}

// Those of the file $KVBENCH_SCORES, with white space between them, or else 0, 0.5, ... 100.
std::vector<double> true_scores() {
  std::vector<double> scores;
  if (const char* name = std::getenv("KVBENCH_SCORES")) {
    std::ifstream file(name);
    for (double score = 0; file >> score;) scores.push_back(score);
    REQUIRE_MESSAGE(file.eof(), name, " must hold only numbers");
    return scores;
  }
  for (int half = 0; half <= 200; ++half) scores.push_back(half / 2.0);
  return scores;
}

// The records' cells, of which those with fewer than `cap` records have stopped.
Study stopped_study(const std::vector<Records>& cells, int64_t cap) {
  Study study = study_of(cells);
  for (CellResults& one : study.cells) {
    one.planned = std::ssize(one.scored);
    if (one.planned < cap) one.stopped_after = one.planned;
  }
  return study;
}

// From the eleventh sample on, contexts are ten times as long.
Records with_long_contexts_last(Records records) {
  for (size_t at = 10; at < records.size(); ++at) {
    records[at].cache_bytes *= 10;
    records[at].final_cache_bytes *= 10;
    records[at].full_cache_bytes *= 10;
  }
  return records;
}

TEST_CASE("a cell is precise once half of Wilson's interval is that narrow") {
  // With n right answers of n, the interval is z^2 / (n + z^2) wide: 8.97 at 39, and 8.76 at 40.
  CHECK_FALSE(is_precise(right_or_wrong(39, 39), 4.4));
  CHECK(is_precise(right_or_wrong(40, 40), 4.4));
  CHECK(is_precise(right_or_wrong(0, 40), 4.4));
  // At 50%, half of it is z / (2 sqrt(n + z^2)): 4.401 at 492, and 4.392 at 494.
  CHECK_FALSE(is_precise(right_or_wrong(246, 492), 4.4));
  CHECK(is_precise(right_or_wrong(247, 494), 4.4));
  CHECK_FALSE(is_precise({}, 50));
}

TEST_CASE("repeats, turns and questions on one context make a cell no more precise") {
  RunningScore score;
  for (Record record : cell("knorm", 0.5, right(39, 39))) {
    score.add(record);
    for (int64_t Record::* const field : {&Record::repeat, &Record::turn}) {
      record.*field = 1;
      score.add(record);
    }
    record.sample_id += " again";
    score.add(record);
  }
  CHECK_FALSE(score.is_precise(4.4));
  score.add(make_record("knorm", 0.5, 39, 100));
  CHECK(score.is_precise(4.4));
}

TEST_CASE("stopping at a precision keeps the coverage, and biases a score by under a point") {
  const std::vector<Ending> endings = endings_at(4.4);
  const std::vector<double> scores = true_scores();
  const auto count = static_cast<double>(scores.size());
  Expectation mean;
  std::pair<double, double> largest_bias;
  std::pair<double, double> least_coverage{100, 0};
  for (const double truth : scores) {
    const Expectation expected = expectation_at(truth, endings);
    REQUIRE(expected.chance == near(1));
    mean.samples += expected.samples / count;
    mean.coverage += expected.coverage / count;
    mean.bias += expected.bias / count;
    largest_bias = std::max(largest_bias, {std::abs(expected.bias), truth});
    least_coverage = std::min(least_coverage, {expected.coverage, truth});
  }
  MESSAGE(fmt::format(
      "{} scores: {:.2f} times fewer answers; coverage {:.1f}%, least {:.1f}% at {}; mean bias "
      "{:.2f}, largest {:.2f} at {}",
      count, kCap / mean.samples, mean.coverage, least_coverage.first, least_coverage.second,
      mean.bias, largest_bias.first, largest_bias.second));
  for (const double truth : {100, 99, 95, 90, 80, 50}) {
    const Expectation expected = expectation_at(truth, endings);
    MESSAGE(fmt::format("true score {}: {:.0f} samples, coverage {:.1f}%, bias {:.2f}", truth,
                        expected.samples, expected.coverage, expected.bias));
  }
  CHECK(mean.coverage >= 93);
  CHECK(mean.coverage <= 98);
  CHECK(largest_bias.first < 1);
  CHECK(expectation_at(100, endings).samples == near(40));
}

TEST_CASE("cells that stopped are compared on the samples that both have, and show their counts") {
  const Study study =
      stopped_study({cell("none", 0, right(10, 10)), cell("good", 0.5, right(20, 20)),
                     with_long_contexts_last(cell("poor", 0.5, right(9, 20) + right(20, 40)))},
                    60);
  const std::vector<Aggregate> board = leaderboard(study, {});
  const Aggregate& good = board.at(1);
  const Aggregate& poor = board.at(2);
  CHECK(poor.value->mean == near(100.0 * 29 / 60));
  CHECK(poor.delta->mean == near(-10));
  CHECK(poor.delta->samples == 10);
  CHECK(poor.size.bytes == good.size.bytes);
  CHECK_FALSE(good.incomplete);
  CHECK(good.is_top);
  CHECK_FALSE(poor.leads);
  for (const char* columns : {"ratio", "bytes", "stats"}) {
    const std::string table = render_table(study, {.columns = columns});
    CAPTURE(table);
    CHECK(contains(table, "n=10"));
    CHECK(contains(table, columns == std::string("stats") ? " 60" : "n=60"));
    CHECK_FALSE(contains(table, "!"));
  }
  CHECK_FALSE(contains(render_table(stopped_study({cell("none", 0, "11")}, 2), {}), "n="));
}

TEST_CASE("a cell that is ahead on the common samples is not significantly worse") {
  const Study study =
      stopped_study({cell("early", 0.5, right(20, 40)), cell("late", 0.5, right(40, 200))}, 200);
  const std::vector<Aggregate> board = leaderboard(study, {});
  CHECK(board.at(0).is_top);
  CHECK(board.at(1).leads);
}

TEST_CASE("a cell that stopped is recommended, and takes no samples from its rivals") {
  const Study study =
      stopped_study({cell("none", 0, right(10, 10)), cell("broken", 0.5, right(0, 10)),
                     cell("better", 0.5, right(80, 100)), cell("worse", 0.5, right(50, 100))},
                    100);
  const Recommendation capped = recommend(study, {.max_bytes = ByteCap{.share = 0.5}}).at(0);
  CHECK(capped.left_out.empty());
  CHECK(capped.best->info().press == "better");
  CHECK(capped.best->score.samples == 100);
  CHECK(capped.best->delta->samples == 10);
  CHECK(capped.tied.empty());

  // Its contexts are longer than those that none took, which must not make it seem larger.
  const Study uneven = stopped_study(
      {cell("none", 0, right(10, 10)), with_long_contexts_last(cell("knorm", 0.5, right(90, 100)))},
      100);
  const Recommendation within = recommend(uneven, {.max_loss = 5}).at(0);
  CHECK(within.best->info().press == "knorm");
  CHECK(within.best->bytes == 5 * kMiB);
}

TEST_CASE("compare does not miss the samples that a cell stopped before, but sees its loss") {
  const Study base = study_of({cell("knorm", 0.5, right(60, 100))});
  const auto verdict = [&](size_t correct, int64_t cap) {
    return compare(base, stopped_study({cell("knorm", 0.5, right(correct, 20))}, cap), {})
        .verdicts.at(0);
  };
  CHECK(verdict(20, 100).failures.empty());
  CHECK(verdict(20, 100).change->mean == 0);
  CHECK(joined(verdict(0, 100).failures) == "significantly worse, by 100");
  CHECK(joined(verdict(20, 20).failures) == "80 samples missing");
}

}  // namespace
}  // namespace kvbench::results
