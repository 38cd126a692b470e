#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/json_fwd.h"

namespace kvbench {

constexpr int kDeepestJson = 64;

struct JsonOptions {
  bool allow_comments = false;  // both // and /* */
  int64_t first_line = 1;       // where the text starts in its file
};

// Parses JSON that a user wrote. Faults are InputErrors "source:line:column: cause". Duplicate
// keys, invalid UTF-8, lone surrogates and nesting beyond kDeepestJson are faults too.
Json parse_json(std::string_view text, std::string_view source, JsonOptions options = {});

// The same for a file, decoded as by read_text.
Json read_json(const std::filesystem::path& path, JsonOptions options = {});

}  // namespace kvbench
