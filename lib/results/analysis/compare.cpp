#include "results/analysis/compare.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/io/output.h"
#include "base/lists.h"
#include "results/analysis/cell_mismatches.h"
#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/record/description.h"

namespace kvbench::results {
namespace {

constexpr std::string_view kKl = "kl";
constexpr double kRounding = 1e-9;
// A press that has stopped evicting would otherwise pass as an improvement.
constexpr double kLargestRatioFall = 0.05;

// Cells are not matched by id, since other tools' cells have none.
std::string match_key(const CellInfo& cell) {
  return sample_set_key(cell) + cell.press + '\0' + budget_name(cell);
}

// Pairs each cell of the baseline with its twin in the new run. That is the cell of the same press,
// or else the only one whose press differs in nothing but the content of its files.
class Twins {
 public:
  Twins(const Study& base, const Study& fresh) {
    for (const CellResults& cell : fresh.cells) left_[match_key(cell.info)] = &cell;
    for (const CellResults& cell : base.cells) {
      if (cell.scored.empty()) continue;
      auto twin = left_.extract(match_key(cell.info));
      pairs_.emplace_back(&cell, twin ? twin.mapped() : nullptr);
    }
    for (auto& [cell, twin] : pairs_) {
      if (twin == nullptr) twin = take_edited(cell->info);
    }
  }

  [[nodiscard]] const auto& pairs() const { return pairs_; }
  [[nodiscard]] const auto& left() const { return left_; }

 private:
  const CellResults* take_edited(const CellInfo& cell) {
    const std::string wanted = without_file_hashes(match_key(cell));
    const auto is_edited = [&](const auto& entry) {
      return without_file_hashes(entry.first) == wanted;
    };
    if (std::ranges::count_if(left_, is_edited) != 1) return nullptr;
    return left_.extract(std::ranges::find_if(left_, is_edited)).mapped();
  }

  std::vector<std::pair<const CellResults*, const CellResults*>> pairs_;
  std::map<std::string, const CellResults*> left_;
};

// Notes the differences that a comparison may be about, and returns those that make it invalid.
Mismatches spoiling_parts(Mismatches found, const Gate& gate, std::vector<std::string>& notes) {
  const bool is_other_model = std::ranges::count(found, "model", &Mismatch::key) > 0;
  std::erase_if(found, [&](const Mismatch& part) {
    const bool is_allowed = part.aspect == Aspect::kSubject ||
                            (gate.unpaired && part.is_of_sample()) ||
                            (is_other_model && part.key == "stop_ids");
    if (is_allowed) add_once(fmt::format("The runs differ in {}.", mismatch_text({part})), notes);
    return is_allowed;
  });
  return found;
}

std::string failure_of(const Mismatches& found) {
  const bool are_of_samples = std::ranges::all_of(found, &Mismatch::is_of_sample);
  std::string advice = rescoring_advice(found);
  if (advice.empty() && are_of_samples) advice = "; --unpaired compares the means all the same";
  return "the runs differ in " + mismatch_text(found) + advice;
}

// A run keeps the answers that it finds stored, and those say nothing about the build under test.
void check_builds(const Study& fresh, const CellResults& cell, std::vector<std::string>& failures) {
  int64_t stale = 0;
  for (const auto& [build, lines] : cell.builds) {
    if (!fresh.builds.empty() && !fresh.builds.contains(build)) stale += lines;
  }
  if (stale == 0) return;
  failures.push_back(fmt::format(
      "{} stale, since another build made them than the one that last ran; run it with --fresh",
      counted(stale, "answer") + (stale == 1 ? " is" : " are")));
}

double drop_of(const CellInfo& cell, double change) {
  return cell.higher_is_better ? -change : change;
}

void check_samples(const CellResults& base, const CellResults& fresh, const Gate& gate,
                   std::vector<std::string>& failures) {
  const Overlap overlap = overlap_of(base, fresh);
  const int64_t unfinished = std::max(fresh.errors, fresh.planned - std::ssize(fresh.scored));
  int64_t missing = gate.unpaired ? unfinished : std::ssize(base.scored) - overlap.shared;
  if (!gate.unpaired && fresh.stopped_after > 0) {
    // The cell may lack the baseline's later samples, but it must have started with the same ones.
    const int64_t fewer = std::min(std::ssize(base.scored), std::ssize(fresh.scored));
    missing = std::max(unfinished, fewer - overlap.shared);
  }
  if (missing > 0 || fresh.scored.empty()) {
    failures.push_back(
        fmt::format("{} missing{}", counted(missing, "sample"),
                    fresh.errors > 0 ? ": " + without_folders(fresh.first_error) : ""));
  }
}

void check_ratio(const CellResults& base, const CellResults& fresh,
                 std::vector<std::string>& failures) {
  const CommonSamples common(std::vector{&base, &fresh});
  const std::optional<double> before = common.mean(base, "measured_ratio");
  const std::optional<double> after = common.mean(fresh, "measured_ratio");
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

Verdict judge(const CellResults& base, const CellResults* fresh, const Mismatches& spoiling,
              const Gate& gate) {
  Verdict verdict{.cell = base.info, .before = estimate(base, kScore)};
  if (fresh == nullptr) {
    verdict.failures.emplace_back("the cell is missing");
    return verdict;
  }
  verdict.after = estimate(*fresh, kScore);
  if (!spoiling.empty()) {
    verdict.failures.push_back(failure_of(spoiling));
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

// Another tool's settings have the names of ours, but not their meaning.
std::pair<Description, Description> comparable_settings(const Study& base, const Study& fresh) {
  const Mismatches found = mismatches(base.settings, fresh.settings);
  if (std::ranges::count(found, "tool", &Mismatch::key) == 0)
    return {base.settings, fresh.settings};
  return {{{"tool", base.settings.at("tool")}}, {{"tool", fresh.settings.at("tool")}}};
}

void note_unjudged(const Twins& twins, const Gate& gate, std::vector<std::string>& notes) {
  int64_t answers = 0;
  for (const auto& [cell, twin] : twins.pairs()) {
    if (twin == nullptr) continue;
    if (twin->info.press != cell->info.press) {
      add_once(fmt::format("A file was edited: {} is now {}.", cell->info.press, twin->info.press),
               notes);
    }
    if (!gate.unpaired && (cell->stopped_after > 0 || twin->stopped_after > 0)) {
      add_once(std::string("Some cells stopped at a precision. Each change is that on the samples "
                           "that both runs have."),
               notes);
    }
    if (!gate.unpaired) answers += std::ssize(twin->scored) - overlap_of(*cell, *twin).shared;
  }
  if (answers > 0) {
    notes.push_back(
        fmt::format("Not judged, since the baseline lacks their samples or repeats: {}.",
                    counted(answers, "answer")));
  }
  if (twins.left().empty()) return;
  const CellInfo& first = twins.left().begin()->second->info;
  notes.push_back(fmt::format("Not judged, for lack of a baseline: {}, such as {} on {}.",
                              counted(std::ssize(twins.left()), "cell"), cell_name(first),
                              sample_set_name(first)));
}

}  // namespace

int64_t Comparison::failed() const {
  return std::ranges::count_if(verdicts, [](const Verdict& one) { return !one.failures.empty(); });
}

Comparison compare(const Study& base, const Study& fresh, Gate gate) {
  check_baseline(base, gate);
  Comparison comparison;
  const auto [before, after] = comparable_settings(base, fresh);
  gate.unpaired |= std::ranges::count(mismatches(before, after), "tool", &Mismatch::key) > 0;
  if (gate.unpaired) comparison.notes.emplace_back("Unpaired: the samples need not be the same.");
  const Twins twins(base, fresh);
  for (const auto& [cell, twin] : twins.pairs()) {
    const Mismatches found =
        twin == nullptr ? Mismatches() : mismatches(*cell, before, *twin, after);
    Verdict& verdict = comparison.verdicts.emplace_back(
        judge(*cell, twin, spoiling_parts(found, gate, comparison.notes), gate));
    if (twin != nullptr) check_builds(fresh, *twin, verdict.failures);
  }
  std::vector<double*> p_values;
  for (Verdict& verdict : comparison.verdicts) {
    if (verdict.p_value) p_values.push_back(&*verdict.p_value);
  }
  holm_adjust(p_values);
  for (Verdict& verdict : comparison.verdicts) check_score(gate, verdict);
  for (const Study* study : {&base, &fresh}) {
    if (study->complete) continue;
    comparison.notes.push_back(fmt::format("Unfinished run: {}.", without_folders(study->name)));
  }
  note_unjudged(twins, gate, comparison.notes);
  return comparison;
}

}  // namespace kvbench::results
