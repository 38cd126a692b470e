#pragma once

#include <optional>
#include <string>

#include "results/analysis/cache_size.h"
#include "results/render/figures.h"

// The figures that have a curve for each press.
namespace kvbench::results {

// Shows the measure against the measured ratio, or against a size with the frontier marked.
Figure curve_figure(const Study& study, const std::string& measure, std::optional<SizeKind> size);

// Shows the measure against the turn, in a panel for each budget. Tasks of one turn are left out.
Figure turn_figure(const Study& study, const std::string& measure);

// Shows the measure against a parameter, in a panel for each budget. A press that lacks the
// parameter is a level line. Throws InputError as Ablation does.
Figure param_figure(const Study& study, const std::string& measure, const std::string& param);

}  // namespace kvbench::results
