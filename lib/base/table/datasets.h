#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Data that Python fetches or converts, once, into $KVBENCH_CACHE/datasets.
namespace kvbench {

// Downloads files of a hub data set, "owner/name" or "owner/name@revision", and returns them
// sorted. The first shell pattern that matches any file selects them. Files inside a data.zip count
// too.
std::vector<std::filesystem::path> fetch_dataset(const std::string& name,
                                                 const std::vector<std::string>& patterns);

// Returns a file with a line of JSON for each row.
std::filesystem::path parquet_as_lines(const std::filesystem::path& file);

// Returns the unpacked copy of a gzip file, which has the same name without .gz.
std::filesystem::path unpacked(const std::filesystem::path& file);

}  // namespace kvbench
