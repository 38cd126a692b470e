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

// Finds the files that are named after subtasks, or KVCache-Factory's SUBTASK/METHOD.json. A folder
// that has neither is searched a few levels down. If several files hold one subtask, the one with
// the benchmark's usual name is taken and a warning names the rest. If none has that name, this
// throws InputError.
std::vector<PredictionFile> find_prediction_files(const std::filesystem::path& folder,
                                                  const PeerFormat& format,
                                                  std::vector<std::string>& warnings);

// Lists, in sorted order, the folders up to a few levels down that hold a file of this name.
std::vector<std::filesystem::path> folders_holding(const std::filesystem::path& parent,
                                                   std::string_view file);

}  // namespace kvbench::results
