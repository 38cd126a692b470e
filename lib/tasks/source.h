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

// An absolute path if there is such a file or folder, else the hub name. Throws InputError if it
// is neither.
std::string resolve_source(const std::filesystem::path& folder, const std::string& written);
// Of a resolved source.
inline bool is_on_hub(std::string_view source) { return !source.starts_with('/'); }

// Shell patterns for the tables of this name, in the layouts that data sets have.
std::vector<std::string> table_patterns(const std::string& name);

// The files that match the first pattern which any matches. A source that is a file is itself.
// Only a pattern's last part may hold wildcards. A folder may have none; the hub must have one.
std::vector<std::filesystem::path> source_files(const std::string& source,
                                                const std::vector<std::string>& patterns);

struct SourceRequest {
  std::string source;
  std::vector<std::string> known;     // the benchmark's subtasks
  std::vector<std::string> subtasks;  // each must be there, unless they are all that are known
  std::optional<int64_t> samples;     // the most of each subtask
  int64_t context_length = 0;
  std::function<std::vector<std::string>(const std::string& subtask)> patterns;
  std::function<std::vector<Sample>(const Row&, const std::string& subtask)> read;
};

// A row's subtask is named by its column task or dataset, else by its file or folder.
void add_source(const SourceRequest& request, FileSamples& samples);

}  // namespace kvbench::tasks
