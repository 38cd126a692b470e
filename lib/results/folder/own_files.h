#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/io/output.h"

// Tells the files that kvbench wrote from those of other tools.
namespace kvbench::results {

// Whether the file is our results.json, bench.json or shard.json, even if it is cut short.
bool is_own_summary(const std::filesystem::path& file);

// Sums the samples of all cells in a results.json. Its folder must have at least as many records.
int64_t samples_counted_in(const std::filesystem::path& file);

// Throws InputError if a run could not add to the folder without losing a file. That is so if
// another tool wrote its predictions.jsonl or results.json, or if results.json counts answers that
// are no longer there.
void check_results_folder(const std::filesystem::path& folder);

// Ends an SVG file. PDF and PNG files name kvbench in their metadata.
constexpr std::string_view kSvgMark = "<!-- Drawn by kvbench -->\n";

OutputKind summary_kind();
OutputKind report_kind();
OutputKind figure_kind();
OutputKind junit_kind();
OutputKind markdown_comparison_kind();

}  // namespace kvbench::results
