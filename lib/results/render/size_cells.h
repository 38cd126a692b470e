#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/format/grid.h"

// How tables show the sizes of caches.
namespace kvbench::results {

inline constexpr std::string_view kNothing = "-";

using Aggregates = std::vector<const Aggregate*>;

std::string ratio_text(double ratio);
// "cache", "read" or "summed"
std::string size_heading(SizeKind kind);

// The measured ratio, the bytes and their share, each as a range over the aggregates.
GridRow size_cells(const Aggregates& aggregates);

// Whether it would mislead to show one size for all the aggregates.
bool differ_in_size(const Aggregates& aggregates);
bool strays_from_its_ratio(const Aggregate& aggregate);

// Adds notes that say what the sizes count, where that is not the compressed context alone.
void note_sizes(const std::vector<Aggregate>& aggregates, SizeKind kind,
                std::set<std::string>& notes);

}  // namespace kvbench::results
