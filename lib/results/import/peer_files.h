#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "results/import/peer_predictions.h"

// Where other tools put their predictions.
namespace kvbench::results {

// KVCache-Factory's name for the uncompressed cache.
constexpr std::string_view kFactoryBaseline = "FullKV";

struct PredictionFile {
  std::filesystem::path path;
  std::string subtask;
  std::string cell;    // the subfolders and the method that tell it from others of its subtask
  std::string method;  // only in KVCache-Factory's layout
};

// The tables that are named after subtasks, or KVCache-Factory's SUBTASK/METHOD.json. A folder
// that has neither is searched a few levels down. Of several tables on one subtask, the one with
// the benchmark's own name is taken, and a warning names the rest; without one, it is an
// InputError.
std::vector<PredictionFile> find_prediction_files(const std::filesystem::path& folder,
                                                  const PeerFormat& format,
                                                  std::vector<std::string>& warnings);

// The folders below this one, to a few levels down, that hold a file of this name. In order.
std::vector<std::filesystem::path> folders_holding(const std::filesystem::path& parent,
                                                   std::string_view file);

}  // namespace kvbench::results
