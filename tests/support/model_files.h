#pragma once

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "base/errors.h"

namespace kvbench {

// A file that make_models.py wrote.
inline std::filesystem::path test_model_file(std::string_view name) {
  const char* folder = std::getenv("KVBENCH_TEST_MODELS");
  if (folder == nullptr) throw RunError("KVBENCH_TEST_MODELS is not set; run the tests with ctest");
  return std::filesystem::path(folder) / name;
}

}  // namespace kvbench
