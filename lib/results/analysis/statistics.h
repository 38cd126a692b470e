#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

// Means, 95% intervals and tests. docs/results.md gives the formulas.
namespace kvbench::results {

inline constexpr double kSignificance = 0.05;

enum class Scale : uint8_t {
  kPercent,      // within [0, 100]
  kPlain,        // unbounded
  kLogarithmic,  // values are logarithms, and results are exponentiated
};

// Whether two hashes of prompts agree. An unknown one, 0, agrees with any.
inline bool same_prompt(uint64_t one, uint64_t other) {
  return one == other || one == 0 || other == 0;
}

struct Measurement {
  uint64_t context = 0;  // samples that share one are not independent
  uint64_t sample = 0;
  uint64_t prompt = 0;  // samples whose prompts differ are not paired
  double value = 0;
  double weight = 1;
  int64_t turn = 0;
};

// The samples of one task. A result is the mean of its strata's means, weighted by their shares.
struct Stratum {
  std::string name;
  double share = 1;
  std::vector<Measurement> samples;  // one for each turn, ordered by context, sample and turn

  // A dialogue counts once.
  [[nodiscard]] int64_t sample_count() const;
};
using Strata = std::span<const Stratum>;

struct Interval {
  double low = 0;
  double high = 0;
};

struct Estimate {
  double mean = 0;
  std::optional<Interval> ci95;  // none for an unbounded value on a single context
  int64_t samples = 0;
};

struct Difference : Estimate {
  double p_value = 1;                      // two-sided
  std::optional<double> standard_error{};  // of the values as they are in the strata
  double contexts = 0;                     // the effective number
};

// Nothing if there are no samples.
std::optional<Estimate> estimate(Strata strata, Scale scale);

// `subject` minus `reference`, over the samples that both have in strata of the same name. The
// interval misses the true difference with the probability `significance`.
std::optional<Difference> paired_difference(Strata subject, Strata reference, Scale scale,
                                            double significance = kSignificance);

// About how many more samples would give that test a power of 80%, if the true difference were
// `gap` and the samples varied as they did. Gives nothing if their variance is unknown.
std::optional<int64_t> more_samples_to_detect(double gap, const Difference& seen, Scale scale,
                                              double significance);

// The difference of estimates from different samples, with Newcombe's square-and-add interval.
Estimate unpaired_difference(const Estimate& subject, const Estimate& reference);

// Applies Holm's step-down adjustment to the p-values of a family of tests, in place.
void holm_adjust(std::vector<double*> p_values);

// The unbiased chance that k of the attempts hold a correct one (Chen et al., arXiv 2107.03374).
double pass_at_k(int64_t attempts, int64_t correct, int64_t k);

}  // namespace kvbench::results
