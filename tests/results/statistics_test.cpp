// Expected values are from SciPy 1.18.1 and statsmodels 0.15.0, by the calls named beside them.
#include "results/analysis/statistics.h"

#include <cmath>

#include "base/random.h"
#include "support.h"

namespace kvbench::results {
namespace {

using Values = std::vector<double>;
using Contexts = std::vector<uint64_t>;

const Values kOne{.31, .12, .58, .44, .07, .93, .26, .35, .49, .18, .62, .40};
const Values kOther{.22, .15, .41, .30, .09, .71, .27, .21, .33, .11, .60, .25};
const Contexts kUneven{0, 0, 0, 1, 1, 2, 3, 3, 3, 3, 4, 4};

// One stratum. By default each sample has a context of its own.
std::vector<Stratum> task(const Values& values, const Contexts& contexts = {}) {
  Stratum stratum;
  for (size_t at = 0; at < values.size(); ++at) {
    stratum.samples.push_back(
        {.context = contexts.empty() ? at : contexts[at], .sample = at, .value = values[at]});
  }
  return {stratum};
}

Values scores(std::string_view marks) {
  Values values;
  for (const char mark : marks) values.push_back(mark == '1' ? 100 : 0);
  return values;
}

Contexts in_threes(size_t samples) {
  Contexts contexts(samples);
  for (size_t at = 0; at < samples; ++at) contexts[at] = at / 3;
  return contexts;
}

void check_interval(const std::optional<Estimate>& found, double low, double high) {
  REQUIRE(found);
  REQUIRE(found->ci95);
  CHECK(found->ci95->low == near(low));
  CHECK(found->ci95->high == near(high));
}

// A sample repeats its context's draw with probability sqrt(0.3), so two correlate by 0.3.
Values correlated_scores(Random& random, size_t samples, double truth) {
  const auto draw = [&] { return 100 * random.uniform() < truth ? 100.0 : 0.0; };
  Values values;
  while (values.size() < samples) {
    const double shared = draw();
    for (int at = 0; at < 3; ++at)
      values.push_back(random.uniform() < std::sqrt(0.3) ? shared : draw());
  }
  return values;
}

double coverage(size_t samples, double truth, const Contexts& contexts) {
  constexpr int kTrials = 2000;
  Random random(42);
  int covered = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto strata = task(correlated_scores(random, samples, truth), contexts);
    const Interval interval = *estimate(strata, Scale::kPercent)->ci95;
    covered += interval.low <= truth && truth <= interval.high ? 1 : 0;
  }
  return 100.0 * covered / kTrials;
}

TEST_CASE("independent samples get Wilson's interval, which is wide at 0% and 100% too") {
  // proportion_confint(k, n, method="wilson")
  const auto of = [](size_t k, size_t n) {
    return estimate(task(scores(right(k, n))), Scale::kPercent);
  };
  check_interval(of(0, 5), 0, 43.448246478);
  check_interval(of(5, 5), 56.551753522, 100);
  check_interval(of(1, 1), 20.654931438, 100);
  check_interval(of(3, 10), 10.779126741, 60.322185254);
  check_interval(of(27, 30), 74.378917421, 96.540011125);
  check_interval(of(0, 500), 0, 0.762434046);
  check_interval(of(362, 500), 68.322242842, 76.136186706);
}

TEST_CASE("samples that share a context count for less") {
  // proportion_confint at 12.33 effective samples, from the clustered OLS error and t.ppf.
  check_interval(
      estimate(task(scores("111110000111100011111000110111"), in_threes(30)), Scale::kPercent),
      36.466523202835, 83.865570600241);
  // Five contexts that are all right say no more than five samples do.
  check_interval(estimate(task(Values(15, 100), in_threes(15)), Scale::kPercent), 56.551753522,
                 100);
}

TEST_CASE("an unbounded mean gets a t interval") {
  // ttest_1samp(one, 0).confidence_interval()
  check_interval(estimate(task(kOne), Scale::kPlain), 0.242925015362, 0.548741651305);
  // OLS(one, ones).fit(cov_type="cluster", cov_kwds={"groups": uneven}, use_t=True).conf_int()
  check_interval(estimate(task(kOne, kUneven), Scale::kPlain), 0.205686181528, 0.585980485139);
  CHECK(!estimate(task({1, 2}, {7, 7}), Scale::kPlain)->ci95);
  CHECK(!estimate(task({}), Scale::kPlain));
}

TEST_CASE("the errors of tasks add up in their average") {
  // Half of ttest_ind(one[:6], -other[:6]).confidence_interval()
  check_interval(
      estimate(std::vector{task({kOne.begin(), kOne.begin() + 6})[0],
                           task({kOther.begin(), kOther.begin() + 6}, {6, 7, 8, 9, 10, 11})[0]},
               Scale::kPlain),
      0.183277942115, 0.538388724552);
}

TEST_CASE("an average of tasks whose samples agree stays uncertain") {
  // 50 * (1 + confint_proportions_2indep(5, 5, 5, 5, method="newcomb"))
  const std::vector tasks{task(Values(5, 100))[0], task(Values(5, 0), {5, 6, 7, 8, 9})[0]};
  check_interval(estimate(tasks, Scale::kPercent), 28.27587676, 71.72412324);
}

TEST_CASE("perplexity is weighted by tokens") {
  // exp of WLS(log(perplexities), ones, weights=tokens), clustered by sample
  auto strata = task({12, 18.5, 9.25, 30, 14});
  const Values tokens{10, 40, 25, 5, 20};
  for (Measurement& one : strata[0].samples) {
    one.value = std::log(one.value);
    one.weight = tokens[one.sample];
  }
  CHECK(estimate(strata, Scale::kLogarithmic)->mean == near(14.434572262425));
  check_interval(estimate(strata, Scale::kLogarithmic), 8.928773602293, 23.335441761639);
}

TEST_CASE("a paired difference gets the paired t test") {
  // ttest_rel
  auto gap = paired_difference(task(kOne), task(kOther), Scale::kPlain);
  check_interval(gap, 0.037969754462, 0.145363578871);
  CHECK(gap->p_value == near(0.003169325015));
  gap = paired_difference(task(scores(right(30, 40) + right(35, 60))),
                          task(scores(right(0, 30) + right(45, 70))), Scale::kPercent);
  check_interval(gap, 8.034721579864, 31.965278420136);
  CHECK(gap->p_value == near(0.001274838472));
  // The clustered OLS of the differences
  gap = paired_difference(task(kOne, kUneven), task(kOther, kUneven), Scale::kPlain);
  check_interval(gap, 0.052668756112, 0.130664577221);
  CHECK(gap->p_value == near(0.002847206236));
}

TEST_CASE("differences that all agree are not taken for certainty") {
  const auto gap = [](size_t kept, size_t all) {
    return paired_difference(task(scores(right(kept, all))), task(Values(all, 100)),
                             Scale::kPercent);
  };
  // mcnemar(table, exact=False, correction=False)
  CHECK(gap(4, 10)->p_value == near(0.014305878435));
  CHECK(gap(0, 3)->p_value == near(0.083264516664));
  // No flip in five samples: Wilson's bound for 0 of 5, either way.
  check_interval(gap(5, 5), -43.448246478, 43.448246478);
  CHECK(gap(5, 5)->p_value == 1);
}

TEST_CASE("Holm's and Newcombe's methods") {
  // multipletests(p, method="holm")
  Values adjusted{.01, .04, .03, .005, .6, .04};
  std::vector<double*> family;
  for (double& p_value : adjusted) family.push_back(&p_value);
  holm_adjust(family);
  const Values expected{.05, .12, .12, .03, .6, .12};
  for (size_t at = 0; at < expected.size(); ++at) CHECK(adjusted.at(at) == near(expected[at]));
  // confint_proportions_2indep(56, 70, 48, 80, method="newcomb")
  check_interval(unpaired_difference(*estimate(task(scores(right(56, 70))), Scale::kPercent),
                                     *estimate(task(scores(right(48, 80))), Scale::kPercent)),
                 5.243147240236, 33.387265403691);
}

TEST_CASE("coverage is between 93% and 98% when samples come in correlated threes") {
  for (const size_t samples : {30, 501}) {
    for (const double truth : {20, 50, 80}) {
      const double covered = coverage(samples, truth, in_threes(samples));
      MESSAGE(samples, " samples, true score ", truth, ": ", covered, "%");
      CHECK(covered >= 93);
      CHECK(covered <= 98);
    }
  }
  const double ignoring_contexts = coverage(501, 50, {});
  MESSAGE("ignoring contexts: ", ignoring_contexts, "%");
  CHECK(ignoring_contexts < 93);
}

}  // namespace
}  // namespace kvbench::results
