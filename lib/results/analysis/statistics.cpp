#include "results/analysis/statistics.h"

#include <algorithm>
#include <boost/math/distributions/normal.hpp>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numbers>
#include <tuple>
#include <utility>

namespace kvbench::results {
namespace {

constexpr double kZ = 1.959963984540054;  // the normal distribution's 97.5th percentile
constexpr double kFull = 100;

using StudentsT = boost::math::students_t_distribution<
    double, boost::math::policies::policy<boost::math::policies::promote_double<false>>>;

double t_quantile(double freedom, double significance = kSignificance) {
  return quantile(StudentsT(freedom), 1 - (significance / 2));
}
double z_quantile(double significance) {
  return quantile(boost::math::normal(), 1 - (significance / 2));
}
double square(double value) { return value * value; }

// A mean and its cluster-robust variance.
struct Moments {
  double mean = 0;
  double variance = 0;
  double freedom = 0;   // 0 if a stratum has one context, so that the variance is unknown
  double contexts = 0;  // the effective number: a plain mean of this many is as precise
  double measurements = 0;
  int64_t samples = 0;
};

// A context's part in the error of the mean.
using Influence = std::pair<uint64_t, double>;

// Appends the stratum's influences, and returns its mean.
double add_influences(const Stratum& stratum, double share, std::vector<Influence>& influences) {
  double total = 0;
  double weight = 0;
  for (const Measurement& sample : stratum.samples) {
    total += sample.weight * sample.value;
    weight += sample.weight;
  }
  const double mean = total / weight;
  const size_t first = influences.size();
  for (const Measurement& sample : stratum.samples) {
    if (influences.size() == first || influences.back().first != sample.context) {
      influences.emplace_back(sample.context, 0);
    }
    influences.back().second += sample.weight * (sample.value - mean);
  }
  const auto contexts = static_cast<double>(influences.size() - first);
  const double factor = share / weight * std::sqrt(contexts / std::max(contexts - 1, 1.0));
  for (size_t at = first; at < influences.size(); ++at) influences[at].second *= factor;
  return mean;
}

// One context may serve several strata. Returns the variance and the number of contexts.
std::pair<double, double> sum_by_context(std::vector<Influence> influences) {
  std::ranges::sort(influences);
  double variance = 0;
  double contexts = 0;
  double sum = 0;
  for (size_t at = 0; at < influences.size(); ++at) {
    sum += influences[at].second;
    if (at + 1 < influences.size() && influences[at + 1].first == influences[at].first) continue;
    variance += square(std::exchange(sum, 0));
    ++contexts;
  }
  return {variance, contexts};
}

std::optional<Moments> moments_of(Strata strata) {
  double shares = 0;
  for (const Stratum& stratum : strata) shares += stratum.samples.empty() ? 0 : stratum.share;
  if (shares == 0) return std::nullopt;

  Moments moments;
  std::vector<Influence> influences;
  // Satterthwaite's degrees of freedom, for strata whose contexts vary alike.
  double spread = 0;
  double spread_error = 0;
  bool has_variance = true;
  for (const Stratum& stratum : strata) {
    if (stratum.samples.empty()) continue;
    const double share = stratum.share / shares;
    const size_t before = influences.size();
    moments.mean += stratum.share * add_influences(stratum, share, influences);
    moments.measurements += static_cast<double>(stratum.samples.size());
    moments.samples += stratum.sample_count();
    const auto contexts = static_cast<double>(influences.size() - before);
    has_variance &= contexts > 1;
    spread += square(share) / contexts;
    spread_error += square(square(share) / contexts) / std::max(contexts - 1, 1.0);
  }
  const auto [variance, contexts] = sum_by_context(std::move(influences));
  moments.mean /= shares;
  moments.variance = variance;
  moments.contexts = std::min(1 / spread, contexts);
  if (has_variance) moments.freedom = std::min(square(spread) / spread_error, contexts - 1);
  return moments;
}

std::optional<Interval> t_interval(const Moments& moments, double significance = kSignificance) {
  if (moments.freedom == 0) return std::nullopt;
  const double margin = t_quantile(moments.freedom, significance) * std::sqrt(moments.variance);
  return Interval{.low = moments.mean - margin, .high = moments.mean + margin};
}

double t_test(const Moments& moments) {
  if (moments.freedom == 0 || moments.mean == 0) return 1;
  const double t = std::abs(moments.mean) / std::sqrt(moments.variance);
  return std::isfinite(t) ? 2 * cdf(complement(StudentsT(moments.freedom), t)) : 0;
}

Interval wilson_interval(double proportion, double trials) {
  const double prior = square(kZ) / trials;
  const double centre = (proportion + (prior / 2)) / (1 + prior);
  const double margin =
      std::sqrt((prior * proportion * (1 - proportion)) + (square(prior) / 4)) / (1 + prior);
  return {.low = kFull * (centre - margin), .high = kFull * (centre + margin)};
}

// Samples that happen to agree show no variance. Yet a share z^2 / (contexts + z^2) of all contexts
// may differ from every one that was drawn, so the interval must allow for those to lie at either
// bound.
Interval allow_for_unseen(Interval interval, const Moments& moments, Interval bounds,
                          double z = kZ) {
  const double unseen = square(z) / (moments.contexts + square(z));
  const double mean = std::clamp(moments.mean, bounds.low, bounds.high);
  return {.low = std::clamp(interval.low, bounds.low, std::lerp(mean, bounds.low, unseen)),
          .high = std::clamp(interval.high, std::lerp(mean, bounds.high, unseen), bounds.high)};
}

// Wilson's interval on Korn and Graubard's effective number of samples.
Interval percent_interval(const Moments& moments) {
  constexpr double kNegligible = 1e-18;
  const double proportion = std::clamp(moments.mean / kFull, 0.0, 1.0);
  const double binomial = square(kFull) * proportion * (1 - proportion);
  Interval interval{.low = moments.mean, .high = moments.mean};
  if (moments.freedom == 0) {
    interval = wilson_interval(proportion, moments.contexts);
  } else if (moments.variance > kNegligible && binomial > 0) {
    const double samples = moments.measurements;
    const double design_effect = moments.variance / (binomial / (samples - 1));
    const double few_contexts = square(t_quantile(samples - 1) / t_quantile(moments.freedom));
    interval = wilson_interval(proportion, samples / design_effect * few_contexts);
  }
  return allow_for_unseen(interval, moments, {.low = 0, .high = kFull});
}

// A task whose few samples agree adds no variance to an average, yet is far from certain. So the
// interval also covers the tasks' own intervals, squared and added as in unpaired_difference.
Interval average_interval(Strata strata, const Moments& moments) {
  const Interval pooled = percent_interval(moments);
  if (strata.size() == 1) return pooled;
  double shares = 0;
  double below = 0;
  double above = 0;
  for (const Stratum& stratum : strata) {
    const std::optional<Moments> own = moments_of({&stratum, 1});
    if (!own) continue;
    const Interval interval = percent_interval(*own);
    shares += stratum.share;
    below = std::hypot(below, stratum.share * (own->mean - interval.low));
    above = std::hypot(above, stratum.share * (interval.high - own->mean));
  }
  return {.low = std::clamp(moments.mean - (below / shares), 0.0, pooled.low),
          .high = std::clamp(moments.mean + (above / shares), pooled.high, kFull)};
}

Difference percent_difference(const Moments& moments, double significance) {
  const auto normal_test = [](double z) { return std::erfc(z / std::numbers::sqrt2); };
  // Without a variance, assume the largest that a difference of percentages can have.
  const double worst_error = kFull / std::sqrt(moments.contexts);
  const double limit = z_quantile(significance);
  const Interval interval = t_interval(moments, significance)
                                .value_or(Interval{.low = moments.mean - (limit * worst_error),
                                                   .high = moments.mean + (limit * worst_error)});
  const double p_value =
      moments.freedom > 0 ? t_test(moments) : normal_test(std::abs(moments.mean) / worst_error);
  // The test that matches allow_for_unseen. If all flips go one way, it is McNemar's.
  const double unseen_p = normal_test(std::sqrt(moments.contexts * std::abs(moments.mean) / kFull));
  return {{.mean = moments.mean,
           .ci95 = allow_for_unseen(interval, moments, {.low = -kFull, .high = kFull}, limit),
           .samples = moments.samples},
          std::max(p_value, unseen_p),
          moments.freedom > 0 ? std::sqrt(moments.variance) : worst_error,
          moments.contexts};
}

Estimate transformed(Estimate estimate, const auto& function) {
  estimate.mean = function(estimate.mean);
  if (estimate.ci95) estimate.ci95 = {function(estimate.ci95->low), function(estimate.ci95->high)};
  return estimate;
}

// Pairs the samples. Appends one stratum of their differences, and one of the reference's values.
void add_pairs(const Stratum& subject, const Stratum& reference, std::vector<Stratum>& differences,
               std::vector<Stratum>& references) {
  Stratum& gaps = differences.emplace_back(Stratum{.share = subject.share});
  Stratum& bases = references.emplace_back(Stratum{.share = subject.share});
  const auto id = [](const Measurement& one) {
    return std::tuple(one.context, one.sample, one.turn);
  };
  auto other = reference.samples.begin();
  for (Measurement sample : subject.samples) {
    while (other != reference.samples.end() && id(*other) < id(sample)) ++other;
    if (other == reference.samples.end()) break;
    if (id(*other) != id(sample) || !same_prompt(sample.prompt, other->prompt)) continue;
    sample.value -= other->value;
    gaps.samples.push_back(sample);
    bases.samples.push_back(*other);
  }
}

}  // namespace

int64_t Stratum::sample_count() const {
  int64_t count = 0;
  for (size_t at = 0; at < samples.size(); ++at) {
    const bool is_later_turn =
        samples[at].turn > 0 && at > 0 && samples[at].sample == samples[at - 1].sample;
    if (!is_later_turn) ++count;
  }
  return count;
}

std::optional<Estimate> estimate(Strata strata, Scale scale) {
  const std::optional<Moments> moments = moments_of(strata);
  if (!moments) return std::nullopt;
  const Estimate plain{
      .mean = moments->mean,
      .ci95 = scale == Scale::kPercent ? average_interval(strata, *moments) : t_interval(*moments),
      .samples = moments->samples};
  if (scale != Scale::kLogarithmic) return plain;
  return transformed(plain, [](double value) { return std::exp(value); });
}

std::optional<Difference> paired_difference(Strata subject, Strata reference, Scale scale,
                                            double significance) {
  std::vector<Stratum> differences;
  std::vector<Stratum> references;
  for (const Stratum& stratum : subject) {
    const auto other = std::ranges::find(reference, stratum.name, &Stratum::name);
    if (other != reference.end()) add_pairs(stratum, *other, differences, references);
  }
  const std::optional<Moments> moments = moments_of(differences);
  if (!moments) return std::nullopt;
  if (scale == Scale::kPercent) return percent_difference(*moments, significance);
  Estimate gap{.mean = moments->mean,
               .ci95 = t_interval(*moments, significance),
               .samples = moments->samples};
  if (scale == Scale::kLogarithmic) {
    const double base = std::exp(moments_of(references).value_or(Moments{}).mean);
    gap = transformed(gap, [&](double log_ratio) { return base * std::expm1(log_ratio); });
  }
  return Difference{gap, t_test(*moments),
                    gap.ci95 ? std::optional(std::sqrt(moments->variance)) : std::nullopt,
                    moments->contexts};
}

std::optional<int64_t> more_samples_to_detect(double gap, const Difference& seen, Scale scale,
                                              double significance) {
  if (!seen.standard_error) return std::nullopt;
  constexpr double kPower = 0.8416212335729143;  // the normal distribution's 80th percentile
  const double z = z_quantile(significance);
  // The second term allows for Student's t, whose quantile exceeds z.
  double contexts =
      (seen.contexts * square((z + kPower) * *seen.standard_error / gap)) + (square(z) / 2);
  // With fewer contexts, allow_for_unseen alone would cover the gap.
  if (scale == Scale::kPercent) contexts = std::max(contexts, square(z) * kFull / gap);
  const double more =
      std::max(1.0, contexts - seen.contexts) * static_cast<double>(seen.samples) / seen.contexts;
  return std::llround(std::ceil(more));
}

Estimate unpaired_difference(const Estimate& subject, const Estimate& reference) {
  Estimate gap{.mean = subject.mean - reference.mean, .samples = subject.samples};
  if (subject.ci95 && reference.ci95) {
    gap.ci95 = {.low = gap.mean - std::hypot(subject.mean - subject.ci95->low,
                                             reference.ci95->high - reference.mean),
                .high = gap.mean + std::hypot(subject.ci95->high - subject.mean,
                                              reference.mean - reference.ci95->low)};
  }
  return gap;
}

void holm_adjust(std::vector<double*> p_values) {
  std::ranges::sort(p_values, {}, [](const double* p_value) { return *p_value; });
  double largest = 0;
  auto left = static_cast<double>(p_values.size());
  for (double* p_value : p_values)
    *p_value = largest = std::max(largest, std::min(1.0, left-- * *p_value));
}

double pass_at_k(int64_t attempts, int64_t correct, int64_t k) {
  if (attempts - correct < k) return 1;
  double all_wrong = 1;
  for (int64_t drawn = 0; drawn < k; ++drawn) {
    all_wrong *=
        static_cast<double>(attempts - correct - drawn) / static_cast<double>(attempts - drawn);
  }
  return 1 - all_wrong;
}

}  // namespace kvbench::results
