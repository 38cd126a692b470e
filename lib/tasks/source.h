#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/file_samples.h"

// Where a benchmark's rows come from: a file, a folder, or a data set on the hub.
namespace kvbench::tasks {

constexpr std::string_view kGenerated = "generated";

// Returns an absolute path if there is such a file or folder, and else the hub name. Throws
// InputError if it is neither.
std::string resolve_source(const std::filesystem::path& folder, const std::string& written);
// `source` is a result of resolve_source.
inline bool is_on_hub(std::string_view source) { return !source.starts_with('/'); }

// Shell patterns for the tables of this name, in the layouts that data sets have.
std::vector<std::string> table_patterns(const std::string& name);

// Returns the files of the first pattern that matches any, or the source itself if it is a file.
// Only a pattern's last part may hold wildcards. If nothing matches, the result is empty for a
// folder, but a data set on the hub is an InputError.
std::vector<std::filesystem::path> source_files(const std::string& source,
                                                const std::vector<std::string>& patterns);

struct SourceOptions {
  std::string source;
  std::vector<std::string> known;     // the benchmark's subtasks
  std::vector<std::string> subtasks;  // each must have rows, unless all are listed
  std::optional<int64_t> samples;     // the limit for each subtask
  int64_t context_length = 0;
  std::function<std::vector<std::string>(const std::string& subtask)> patterns;
  std::function<std::vector<Sample>(const Row&, const std::string& subtask)> read;
};

// A row's subtask is named by its column task or dataset, else by its file or folder.
void add_source(const SourceOptions& options, FileSamples& samples);

}  // namespace kvbench::tasks
