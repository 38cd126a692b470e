#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Data that Python fetches or converts, once, into $KVBENCH_CACHE/datasets.
namespace kvbench {

// The files of a hub data set, "owner/name" or "owner/name@revision", that match the first of the
// shell patterns which any file matches, by name. Those inside a data.zip count too.
std::vector<std::filesystem::path> fetch_dataset(const std::string& name,
                                                 const std::vector<std::string>& patterns);

// A file with a line of JSON for each row.
std::filesystem::path parquet_as_lines(const std::filesystem::path& file);

// The content of a gzip file, under the same name less its last ending.
std::filesystem::path unpacked(const std::filesystem::path& file);

}  // namespace kvbench
