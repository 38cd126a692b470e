#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/io/output.h"

// How kvbench knows the files that it wrote from those of other tools.
namespace kvbench::results {

// results.json, bench.json or shard.json, also if it is cut short.
bool is_own_summary(const std::filesystem::path& file);

// Over all the cells of a results.json. Each stands for at least one line of its record.
int64_t samples_counted_in(const std::filesystem::path& file);

// Throws InputError if a run could not add to the folder without losing a file: the record or the
// summary is another tool's, or the summary counts answers that are no longer there.
void check_results_folder(const std::filesystem::path& folder);

// Ends an SVG file. PDF and PNG files name kvbench in their metadata.
constexpr std::string_view kSvgMark = "<!-- Drawn by kvbench -->\n";

OutputKind summary_kind();
OutputKind report_kind();
OutputKind figure_kind();
OutputKind junit_kind();
OutputKind markdown_comparison_kind();

}  // namespace kvbench::results
