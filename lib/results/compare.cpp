#include "results/compare.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/errors.h"
#include "results/summary.h"
#include "results/wording.h"

namespace kvbench {
namespace {

constexpr std::string_view kKl = "kl";
constexpr double kRounding = 1e-9;
// A press that has stopped evicting would otherwise pass as an improvement.
constexpr double kLargestRatioFall = 0.05;

// Not the cell's id: that changes when a script is edited, and other tools have none.
std::string match_key(const CellInfo& cell) {
  return sample_set_key(cell) + cell.press + '\0' + budget_name(cell);
}

double drop_of(const CellInfo& cell, double change) {
  return cell.higher_is_better ? -change : change;
}

void check_samples(const CellResults& base, const CellResults& fresh, const Gate& gate,
                   std::vector<std::string>& failures) {
  const Overlap overlap = overlap_of(base, fresh);
  const int64_t missing = gate.unpaired
                              ? std::max(fresh.errors, fresh.planned - std::ssize(fresh.scored))
                              : std::ssize(base.scored) - overlap.shared;
  if (missing > 0 || fresh.scored.empty()) {
    failures.push_back(fmt::format("{} missing{}", counted(missing, "sample"),
                                   fresh.errors > 0 ? ": " + fresh.first_error : ""));
  }
  if (!gate.unpaired && overlap.other_prompt > 0) {
    failures.push_back(fmt::format("the prompts of {} differ (--unpaired compares all the same)",
                                   counted(overlap.other_prompt, "sample")));
  }
}

void check_ratio(const CellResults& base, const CellResults& fresh,
                 std::vector<std::string>& failures) {
  const std::optional<double> before = mean_of(base, "measured_ratio");
  const std::optional<double> after = mean_of(fresh, "measured_ratio");
  if (before && after && *before - *after > kLargestRatioFall) {
    failures.push_back(
        fmt::format("the measured ratio fell from {:.2f} to {:.2f}", *before, *after));
  }
}

void check_kl(const CellResults& base, const CellResults& fresh, const Gate& gate,
              Verdict& verdict) {
  const std::optional<Estimate> before = estimate(base, kKl);
  const std::optional<Estimate> after = estimate(fresh, kKl);
  if (!before) return;
  std::optional<Estimate> rise = paired_difference(fresh, base, kKl);
  if (gate.unpaired && after) rise = unpaired_difference(*after, *before);
  if (rise) verdict.kl_rise = rise->mean;
  if (!gate.watches_kl() || !verdict.change) return;
  if (!rise || rise->samples < std::min(before->samples, verdict.change->samples)) {
    verdict.failures.emplace_back("kl is missing");
  } else if (gate.max_kl_rise && rise->mean > *gate.max_kl_rise) {
    verdict.failures.push_back(
        fmt::format("kl rose by {:.3g}, more than {}", rise->mean, *gate.max_kl_rise));
  } else if (gate.max_kl_fall && -rise->mean > *gate.max_kl_fall) {
    verdict.failures.push_back(
        fmt::format("kl fell by {:.3g}, more than {}", -rise->mean, *gate.max_kl_fall));
  }
}

Verdict judge(const CellResults& base, const CellResults* fresh, const Gate& gate) {
  Verdict verdict{.cell = base.info, .before = estimate(base, kScore)};
  if (fresh == nullptr) {
    verdict.failures.emplace_back("the cell is missing");
    return verdict;
  }
  verdict.after = estimate(*fresh, kScore);
  if (base.info.variant != fresh->info.variant || base.info.metric != fresh->info.metric) {
    verdict.failures.emplace_back("the variant or the scorer differs");
    return verdict;
  }
  check_samples(base, *fresh, gate, verdict.failures);
  if (gate.unpaired) {
    if (verdict.before && verdict.after) {
      verdict.change = unpaired_difference(*verdict.after, *verdict.before);
    }
  } else if (const std::optional<Difference> change = paired_difference(*fresh, base, kScore)) {
    verdict.change = *change;
    verdict.p_value = change->p_value;
  }
  check_ratio(base, *fresh, verdict.failures);
  check_kl(base, *fresh, gate, verdict);
  return verdict;
}

void adjust_p_values(std::vector<Verdict>& verdicts) {
  std::vector<double> p_values;
  for (const Verdict& verdict : verdicts) {
    if (verdict.p_value) p_values.push_back(*verdict.p_value);
  }
  p_values = holm_adjusted(p_values);
  auto adjusted = p_values.begin();
  for (Verdict& verdict : verdicts) {
    if (verdict.p_value) verdict.p_value = *adjusted++;
  }
}

void check_score(const Gate& gate, Verdict& verdict) {
  if (!verdict.change) {
    if (verdict.failures.empty()) verdict.failures.emplace_back("no score can be compared");
    return;
  }
  const double drop = drop_of(verdict.cell, verdict.change->mean);
  const Interval interval = verdict.change->ci95.value_or(Interval{});
  const bool is_significant =
      verdict.p_value ? *verdict.p_value < kSignificance : interval.low * interval.high > 0;
  if (gate.max_drop && drop > *gate.max_drop + kRounding) {
    verdict.failures.push_back(fmt::format("worse by {:.4g}, more than {}", drop, *gate.max_drop));
  } else if (!gate.max_drop && drop > 0 && is_significant) {
    verdict.failures.push_back(fmt::format("significantly worse, by {:.4g}", drop));
  }
}

void check_baseline(const Study& base, const Gate& gate) {
  const auto has = [&](std::string_view column) {
    return std::ranges::any_of(
        base.cells, [&](const CellResults& cell) { return mean_of(cell, column).has_value(); });
  };
  if (!has(kScore)) throw InputError("{}: the baseline has no scores", base.name);
  if (gate.watches_kl() && !has(kKl)) {
    throw InputError(R"({}: the baseline has no kl; run it with "diagnostics": ["kl"])", base.name);
  }
}

// Returns whether another tool made one of the two.
bool note_differences(const Study& base, const Study& fresh, std::vector<std::string>& notes) {
  bool tools_differ = false;
  for (const auto& [key, value] : base.settings) {
    const auto other = fresh.settings.find(key);
    if (other == fresh.settings.end() || other->second == value) continue;
    notes.push_back(fmt::format("The {} was {} and is {}.", key, value, other->second));
    tools_differ |= key == "tool";
  }
  if (!fresh.cells.empty() && base.cells[0].info.model != fresh.cells[0].info.model) {
    notes.push_back(fmt::format("The model was {} and is {}.", base.cells[0].info.model,
                                fresh.cells[0].info.model));
  }
  for (const Study* study : {&base, &fresh}) {
    if (!study->complete) notes.push_back(fmt::format("Unfinished run: {}.", study->name));
  }
  return tools_differ;
}

}  // namespace

int64_t Comparison::failed() const {
  return std::ranges::count_if(verdicts, [](const Verdict& one) { return !one.failures.empty(); });
}

Comparison compare(const Study& base, const Study& fresh, Gate gate) {
  check_baseline(base, gate);
  Comparison comparison;
  gate.unpaired |= note_differences(base, fresh, comparison.notes);
  if (gate.unpaired) comparison.notes.emplace_back("Unpaired: the samples need not be the same.");
  std::map<std::string, const CellResults*> candidates;
  for (const CellResults& cell : fresh.cells) candidates[match_key(cell.info)] = &cell;
  std::set<std::string> judged;
  for (const CellResults& cell : base.cells) {
    if (cell.scored.empty()) continue;
    const auto match = candidates.find(*judged.insert(match_key(cell.info)).first);
    comparison.verdicts.push_back(
        judge(cell, match == candidates.end() ? nullptr : match->second, gate));
  }
  adjust_p_values(comparison.verdicts);
  for (Verdict& verdict : comparison.verdicts) check_score(gate, verdict);
  std::erase_if(candidates,
                [&](const auto& candidate) { return judged.contains(candidate.first); });
  if (!candidates.empty()) {
    comparison.notes.push_back(fmt::format("Not judged, for lack of a baseline: {}.",
                                           counted(std::ssize(candidates), "cell")));
  }
  return comparison;
}

}  // namespace kvbench
