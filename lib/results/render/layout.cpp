#include "results/render/layout.h"

#include <set>

#include "base/errors.h"
#include "base/lists.h"
#include "base/scan.h"
#include "base/suggest.h"
#include "results/analysis/ablation.h"

namespace kvbench::results {
namespace {

// All kinds of budgets lie along one dimension, which has this name too.
constexpr std::string_view kByteBudgetName = "byte_budget";

Dimension find_dimension(const std::string& name, Layout& layout) {
  if (name.starts_with(kParamPrefix)) {
    const std::string param = name.substr(kParamPrefix.size());
    add_once(param, layout.params);
    if (layout.params.size() > kMostParams) {
      throw InputError("a table can show at most {} parameters", kMostParams);
    }
    return Ablation::dimension(std::ranges::find(layout.params, param) - layout.params.begin());
  }
  std::vector<std::string> known = dimension_names();
  if (std::ranges::count(known, name) == 0) {
    known.push_back(fmt::format("{}NAME", kParamPrefix));
    throw InputError("{}", unknown_name("dimension", name, known));
  }
  if (name == kByteBudgetName) return kRatio;
  return static_cast<Dimension>(std::ranges::find(kDimensionNames, name) - kDimensionNames.begin());
}

void add_named(const TableOptions& options, Layout& layout) {
  const auto add = [&](const std::string& name, std::vector<Dimension>& side) {
    const Dimension dimension = find_dimension(name, layout);
    if (layout.shows(dimension)) {
      throw InputError("{} is named twice among the rows and columns (which are {})", name,
                       options.columns);
    }
    side.push_back(dimension);
  };
  if (options.columns != kStatistics && options.columns != kByBytes) {
    for (const std::string& name : split_names(options.columns)) add(name, layout.columns);
    if (layout.columns.empty() || layout.columns.size() > 2) {
      throw InputError("--columns takes one or two names, got \"{}\"", options.columns);
    }
    layout.group_depth = layout.columns.size() - 1;
  }
  for (const std::string& name : options.rows) add(name, layout.rows);
}

// Puts the benchmarks side by side. They seldom have the same context lengths, so each column
// then names its length too.
void join_benchmarks(const Study& study, Layout& layout) {
  std::vector<Dimension>& columns = layout.columns;
  if ((layout.in_columns(kTask) || layout.in_columns(kCategory)) && !layout.shows(kBenchmark) &&
      varies(study, kBenchmark)) {
    columns.insert(columns.begin(), kBenchmark);
    ++layout.group_depth;
  }
  if (layout.shows(kLength) || !varies(study, kLength)) return;
  if (layout.in_columns(kBenchmark) && columns.back() != kBenchmark) ++layout.group_depth;
  for (std::vector<Dimension>* side : {&columns, &layout.rows}) {
    const auto benchmark = std::ranges::find(*side, kBenchmark);
    if (benchmark != side->end()) side->insert(benchmark + 1, kLength);
  }
}

}  // namespace

std::vector<std::string> dimension_names() {
  // Runs are always told apart, so that dimension cannot be chosen.
  std::vector<std::string> names(kDimensionNames.begin() + kModel, kDimensionNames.end());
  names.emplace_back(kByteBudgetName);
  return names;
}

std::vector<std::string> split_names(std::string_view text) {
  std::vector<std::string> names;
  while (!text.empty()) {
    const std::string_view name = take(text, text.find_first_of(", "));
    if (!name.empty()) names.emplace_back(name);
    take(text, 1);
  }
  return names;
}

std::string Layout::name_of(Dimension dimension) const {
  if (dimension == kRatio) return budget_heading;
  return dimension < kFirstParam ? std::string(kDimensionNames.at(dimension))
                                 : params.at(dimension - kFirstParam);
}

Layout layout_of(const Study& study, const TableOptions& options) {
  Layout layout{.digits = options.digits,
                .intervals = !options.no_intervals,
                .budget_heading = budget_heading(study)};
  if (options.size != "held")
    layout.size = options.size == "read" ? SizeKind::kRead : SizeKind::kSummed;
  add_named(options, layout);
  if (options.joins_benchmarks) join_benchmarks(study, layout);
  if (options.rows.empty()) {
    for (const Dimension dimension : {kModel, kRatio, kPress}) {
      if (!layout.shows(dimension) && (dimension != kModel || varies(study, kModel))) {
        layout.rows.push_back(dimension);
      }
    }
  } else if (!layout.params.empty() && !layout.shows(kPress)) {
    // The baselines belong in the same table as the press whose parameter varies.
    layout.rows.insert(
        std::ranges::find_if(layout.rows, [](Dimension one) { return one >= kFirstParam; }),
        kPress);
  }
  if (varies(study, kRun)) layout.rows.insert(layout.rows.begin(), kRun);
  if (layout.rows.empty()) layout.rows.push_back(layout.shows(kModel) ? kProtocol : kModel);
  return layout;
}

std::string budget_heading(const Study& study) {
  return std::ranges::any_of(study.cells, &CellInfo::has_byte_budget, &CellResults::info) ? "budget"
                                                                                          : "ratio";
}

bool varies(const Study& study, Dimension dimension) {
  std::set<std::string> names;
  for (const CellResults& cell : study.cells) names.insert(coords_of(cell)[dimension]);
  return names.size() > 1;
}

}  // namespace kvbench::results
