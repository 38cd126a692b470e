#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/load.h"
#include "model/source.h"

namespace kvbench::run {

struct CalibrateOptions {
  std::string press;
  model::ModelSource model;
  model::ModelOptions machine;
  std::string output;              // a folder
  std::vector<std::string> files;  // of text; by default the bundled prose
  int64_t samples = 32;            // at most: they never overlap
  int64_t tokens = 1024;           // of each, not counting the framing
  bool chat_template = true;
};

// Fits the press's artefact, with progress on standard error. Returns a call that uses it.
std::string calibrate(const CalibrateOptions& options);

}  // namespace kvbench::run
