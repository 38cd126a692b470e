#include "results/folder/own_files.h"

#include "base/errors.h"
#include "base/io/files.h"
#include "base/json.h"
#include "base/scan.h"
#include "results/record/record.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr size_t kHeadSize = 4096;
constexpr std::string_view kFolderAdvice =
    "choose another --output, or pass --fresh to move it aside";

// A discarded value if the file is not JSON.
Json parse_leniently(const fs::path& file) {
  return Json::parse(read_bytes(file), nullptr, /*allow_exceptions=*/false);
}

// The first line may be torn, and a power cut can leave zeros in its place.
bool is_own_predictions_file(const fs::path& file) {
  const std::string start = start_of_file(file, kMiB);
  return contains(start, R"("format_version")") || R"({"format_version")"sv.starts_with(start) ||
         start.find_first_not_of("\0\n\r "sv) == std::string::npos ||
         start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
}

OutputKind marked_at_start(std::string_view name, std::string_view mark) {
  return {name,
          [mark](const fs::path& file) { return contains(start_of_file(file, kHeadSize), mark); }};
}

}  // namespace

bool is_own_summary(const fs::path& file) {
  const std::string start = start_of_file(file, kHeadSize);
  if (!contains(start, R"("format_version")") && !contains(start, R"("cells")")) return false;
  const Json summary = parse_leniently(file);
  if (summary.is_discarded())
    return start.starts_with("{\n  \"format_version\": 1,\n  \"complete\"");
  return summary.contains("format_version") && summary.contains("cells") &&
         (summary.contains("complete") || summary.contains("index"));
}

int64_t samples_counted_in(const fs::path& file) {
  const Json summary = parse_leniently(file);
  int64_t samples = 0;
  if (!summary.contains("cells")) return samples;
  for (const Json& cell : summary["cells"]) {
    if (cell.contains("samples") && cell["samples"].is_number_unsigned())
      samples += cell["samples"].get<uint32_t>();
  }
  return samples;
}

void check_results_folder(const fs::path& folder) {
  const fs::path predictions = folder / kPredictionsFile;
  check_replaceable(predictions, {"a predictions file", is_own_predictions_file, kFolderAdvice});
  const fs::path summary = folder / kResultsFile;
  if (holds_data(predictions) || !holds_data(summary)) return;
  check_replaceable(summary, {"a summary", is_own_summary, kFolderAdvice});
  if (samples_counted_in(summary) == 0) return;
  throw InputError(
      "{}: it summarises answers, but their {} is gone, so it could not be made again; {}",
      summary.string(), kPredictionsFile, kFolderAdvice);
}

OutputKind summary_kind() { return {"a summary", is_own_summary, "choose another --output"}; }

OutputKind report_kind() { return marked_at_start("a report", "<title>kvbench report</title>"); }

OutputKind junit_kind() {
  return marked_at_start("a JUnit file", R"(<testsuite name="kvbench compare")");
}

// apps/plot/plot.py writes the metadata.
OutputKind figure_kind() {
  return {"a figure", [](const fs::path& file) {
            const std::string bytes = start_of_file(file, 16 * kMiB);
            return contains(bytes, kSvgMark) || contains(bytes, "/Creator (kvbench)") ||
                   contains(bytes, "Software\0kvbench"sv);
          }};
}

OutputKind markdown_comparison_kind() {
  return {"a comparison", [](const fs::path& file) {
            const std::string start = start_of_file(file, kMiB);
            return (start.starts_with("## Passed: ") || start.starts_with("## FAILED: ")) &&
                   contains(start, "p (Holm)");
          }};
}

}  // namespace kvbench::results
