#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/json_fwd.h"

namespace kvbench {

constexpr int kDeepestJson = 64;
// An object that keeps the order of its keys takes quadratic time to build.
constexpr size_t kMostJsonKeys = 100'000;

struct JsonOptions {
  bool allow_comments = false;  // both // and /* */
  int64_t first_line = 1;       // where the text starts in its file
};

// Parses JSON that a user wrote. Faults are InputErrors "source:line:column: cause". Duplicate
// keys, invalid UTF-8, lone surrogates and exceeding the two limits above are faults too.
Json parse_json(std::string_view text, std::string_view source, JsonOptions options = {});

// Parses a file, which is decoded as by read_text.
Json read_json(const std::filesystem::path& path, JsonOptions options = {});

}  // namespace kvbench
