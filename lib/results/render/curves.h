#pragma once

#include <string>

#include "results/render/figures.h"

// The figures that have a curve for each press.
namespace kvbench::results {

// Shows the measure against the measured ratio, or against the cache's size.
Figure curve_figure(const Study& study, const std::string& measure, bool by_bytes);

// Shows the measure against a parameter, in a panel for each budget. A press that lacks the
// parameter is a level line. Throws InputError as Ablation does.
Figure param_figure(const Study& study, const std::string& measure, const std::string& param);

}  // namespace kvbench::results
