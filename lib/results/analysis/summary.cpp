#include "results/analysis/summary.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include "base/errors.h"
#include "base/json.h"
#include "base/scan.h"
#include "results/record/fields.h"
#include "results/record/json_fields.h"

namespace kvbench::results {
namespace {

constexpr double kCorrect = 100;
constexpr std::string_view kPassAt = "pass@";

using Repeats = std::span<const RecordDigest>;

// Each turn of a dialogue stands by itself.
std::vector<Repeats> by_sample(const CellResults& cell) {
  std::vector<Repeats> samples;
  for (auto first = cell.scored.begin(); first != cell.scored.end();) {
    const auto last = std::find_if(first, cell.scored.end(), [&](const RecordDigest& record) {
      return record.sample != first->sample || record.turn != first->turn;
    });
    samples.emplace_back(first, last);
    first = last;
  }
  return samples;
}

// K of "pass@K", and 0 for any other measure.
int64_t attempts_in(std::string_view measure) {
  if (!measure.starts_with(kPassAt)) return 0;
  const int64_t k = parse_count(measure.substr(kPassAt.size())).value_or(0);
  if (k < 1) throw InputError("in \"{}\", a positive integer must follow the @", measure);
  return k;
}

double pass_percent(Repeats repeats, std::span<const double> scores, int64_t k) {
  const auto attempts = static_cast<int64_t>(repeats.size());
  if (attempts < k) return std::numeric_limits<double>::quiet_NaN();
  const int64_t correct = std::ranges::count_if(
      repeats, [&](const RecordDigest& record) { return value_in(scores, record) >= kCorrect; });
  return kCorrect * pass_at_k(attempts, correct, k);
}

// Gives NaN if no record has a value.
double mean_over(Repeats records, std::span<const double> column, Scale scale) {
  double sum = 0;
  double count = 0;
  for (const RecordDigest& record : records) {
    const double value = value_in(column, record);
    if (std::isnan(value)) continue;
    sum += scale == Scale::kLogarithmic ? std::log(value) : value;
    ++count;
  }
  return sum / count;
}

void add_estimate(const std::optional<Estimate>& estimate, const char* mean_key,
                  const char* interval_key, Json& object) {
  object[mean_key] = estimate ? Json(estimate->mean) : Json();
  object[interval_key] =
      estimate && estimate->ci95 ? Json{estimate->ci95->low, estimate->ci95->high} : Json();
}

void add_repeats(const CellResults& cell, const std::vector<Repeats>& samples, Json& summary) {
  size_t repeats = 0;
  for (const Repeats sample : samples) repeats = std::max(repeats, sample.size());
  summary["repeats"] = repeats;
  if (repeats < 2 || scale_of(cell.info, kScore) != Scale::kPercent) return;
  for (size_t k = 1; k <= repeats; ++k) {
    const std::optional<Estimate> pass = estimate(cell, fmt::format("{}{}", kPassAt, k));
    if (pass) summary["pass_at_k"][std::to_string(k)] = pass->mean;
  }
}

void add_means(const CellResults& cell, Json& summary) {
  const Record names;
  visit_size_fields(names, [&](const char* name, const auto& /*field*/) {
    summary[name] = field_json(mean_of(cell, name));
  });
  if (const std::optional<double> tokens = mean_of(cell, "scored_tokens")) {
    summary["scored_tokens"] = std::llround(*tokens * static_cast<double>(cell.scored.size()));
  }
  Json metrics = Json::object();
  for (const auto& [name, column] : cell.columns) {
    const std::optional<double> mean = mean_of(cell, name);
    if (mean && !summary.contains(name)) metrics[name] = *mean;
  }
  constexpr double kLayerPrecision = 1e4;
  for (auto [name, means] : cell.layer_means) {
    for (double& mean : means) mean = std::round(mean * kLayerPrecision) / kLayerPrecision;
    metrics[name] = means;
  }
  summary["metrics"] = metrics;
}

bool is_further_score(std::string_view measure) {
  return measure.starts_with(kPassAt) || measure.starts_with("score_");
}

// A task may weigh its samples: `weight` goes with the score, and weight_NAME with score_NAME.
std::span<const double> weights_of(const CellResults& cell, std::string_view measure) {
  if (scale_of(cell.info, measure) == Scale::kLogarithmic) return cell.column("scored_tokens");
  if (!measure.starts_with(kScore)) return {};
  return cell.column(fmt::format("weight{}", measure.substr(kScore.size())));
}

// A subtask that mixes kinds of questions numbers them in the metric weight_class, and scores the
// mean of the kinds' means.
void weigh_classes_equally(const std::vector<double>& classes, Stratum& stratum) {
  std::map<double, double> counts;
  for (const double kind : classes) ++counts[kind];
  for (size_t at = 0; at < classes.size(); ++at) stratum.samples[at].weight /= counts[classes[at]];
}

}  // namespace

Scale scale_of(const CellInfo& cell, std::string_view measure) {
  if (is_further_score(measure) || measure == kLoops) return Scale::kPercent;
  if (measure != kScore) return Scale::kPlain;
  if (cell.metric == kPerplexityMetric) return Scale::kLogarithmic;
  return cell.higher_is_better ? Scale::kPercent : Scale::kPlain;
}

bool higher_is_better(const CellInfo& cell, std::string_view measure) {
  if (measure == kScore) return cell.higher_is_better;
  return is_further_score(measure) || measure == "evidence_kept" || measure == "measured_ratio";
}

Stratum stratum_of(const CellResults& cell, std::string_view measure) {
  Stratum stratum{.name = cell.info.subtask + '\0' +
                          std::to_string(cell.info.context_length.value_or(0))};
  const int64_t k = attempts_in(measure);
  if (k > 0 && scale_of(cell.info, kScore) != Scale::kPercent) return stratum;
  const Scale scale = scale_of(cell.info, measure);
  const std::span<const double> column = cell.column(k > 0 ? kScore : measure);
  const std::span<const double> weights = weights_of(cell, measure);
  const std::span<const double> class_column = cell.column("weight_class");
  std::vector<double> classes;
  for (const Repeats repeats : by_sample(cell)) {
    const double value =
        k > 0 ? pass_percent(repeats, column, k) : mean_over(repeats, column, scale);
    if (!std::isfinite(value)) continue;
    const RecordDigest& record = repeats.front();
    const double weight = value_in(weights, record);
    stratum.samples.push_back({.context = record.context,
                               .sample = record.sample,
                               .prompt = record.prompt,
                               .value = measure == kLoops ? 100 * value : value,
                               .weight = weight > 0 ? weight : 1,
                               .turn = record.turn});
    if (measure == kScore && !class_column.empty()) {
      classes.push_back(std::fmax(value_in(class_column, record), -1));  // NaN becomes -1
    }
  }
  weigh_classes_equally(classes, stratum);
  return stratum;
}

std::optional<Estimate> estimate(const CellResults& cell, std::string_view measure) {
  const Stratum stratum = stratum_of(cell, measure);
  return estimate({&stratum, 1}, scale_of(cell.info, measure));
}

std::optional<Difference> paired_difference(const CellResults& subject,
                                            const CellResults& reference,
                                            std::string_view measure) {
  const Stratum one = stratum_of(subject, measure);
  const Stratum other = stratum_of(reference, measure);
  return paired_difference({&one, 1}, {&other, 1}, scale_of(subject.info, measure));
}

std::optional<double> mean_of(const CellResults& cell, std::string_view column) {
  const double mean = mean_over(cell.scored, cell.column(column), Scale::kPlain);
  return std::isnan(mean) ? std::nullopt : std::optional(mean);
}

CommonSamples::CommonSamples(const std::vector<const CellResults*>& cells) {
  const CellResults* first = nullptr;
  for (const CellResults* cell : cells) {
    if (cell->stopped_after == 0) continue;
    if (first == nullptr || cell->stopped_after < first->stopped_after) first = cell;
  }
  if (first == nullptr) return;
  for (const RecordDigest& record : first->scored) samples_.insert(record.sample);
}

std::optional<double> CommonSamples::mean(const CellResults& cell, std::string_view column) const {
  if (samples_.empty()) return mean_of(cell, column);
  std::vector<RecordDigest> common;
  std::ranges::copy_if(cell.scored, std::back_inserter(common),
                       [&](const RecordDigest& record) { return has(record); });
  const double mean = mean_over(common, cell.column(column), Scale::kPlain);
  return std::isnan(mean) ? mean_of(cell, column) : mean;
}

Overlap overlap_of(const CellResults& one, const CellResults& other) {
  const std::span<const double> scores = one.column(kScore);
  const std::span<const double> other_scores = other.column(kScore);
  Overlap overlap;
  for_each_shared_record(one, other, [&](const RecordDigest& record, const RecordDigest& twin) {
    ++overlap.shared;
    if (!same_prompt(record.prompt, twin.prompt)) ++overlap.other_prompt;
    if (value_in(scores, record) != value_in(other_scores, twin)) ++overlap.other_score;
  });
  return overlap;
}

void for_each_shared_record(
    const CellResults& one, const CellResults& other,
    const std::function<void(const RecordDigest&, const RecordDigest&)>& visit) {
  auto twin = other.scored.begin();
  for (const RecordDigest& record : one.scored) {
    while (twin != other.scored.end() && twin->order() < record.order()) ++twin;
    if (twin != other.scored.end() && twin->order() == record.order()) visit(record, *twin);
  }
}

std::vector<const CellResults*> baselines_of(const std::vector<CellResults>& cells) {
  const auto prompts_of = [](const CellResults& cell) {
    return std::pair(cell.run + '\0' + cell.info.model + '\0' + sample_set_key(cell.info),
                     cell.turns);
  };
  std::map<std::pair<std::string, std::vector<int64_t>>, const CellResults*> by_prompts;
  for (const CellResults& cell : cells) {
    if (cell.info.press == kBaselinePress) by_prompts[prompts_of(cell)] = &cell;
  }
  std::vector<const CellResults*> baselines;
  baselines.reserve(cells.size());
  for (const CellResults& cell : cells) baselines.push_back(by_prompts[prompts_of(cell)]);
  return baselines;
}

Json summarize(const CellResults& cell, const CellResults* baseline) {
  Json summary = Json::object();
  add_cell_fields(cell.info, summary);
  const std::vector<Repeats> samples = by_sample(cell);
  summary["planned_lines"] = cell.planned;
  if (cell.stopped_after > 0) summary["stopped_after"] = cell.stopped_after;
  if (cell.scorer_revision > 0) summary["scorer_revision"] = cell.scorer_revision;
  summary["samples"] = stratum_of(cell, kScore).sample_count();
  summary["errors"] = cell.errors;
  add_estimate(estimate(cell, kScore), "score", "ci95", summary);
  std::optional<Estimate> delta;
  if (baseline != nullptr) delta = paired_difference(cell, *baseline, kScore);
  if (delta && baseline == &cell) delta->ci95 = Interval{};
  add_estimate(delta, "delta", "delta_ci95", summary);
  add_repeats(cell, samples, summary);
  add_means(cell, summary);
  return summary;
}

}  // namespace kvbench::results
