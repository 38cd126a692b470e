#pragma once

#include <string_view>

#include "base/json_fwd.h"

namespace kvbench::presses {

// The key under which parse_call lists the arguments that have no name.
constexpr const char* kUnnamedArguments = "(unnamed)";

// "adakv(snapkv(window_size=32), alpha_safeguard=0.2)" -> {"name": "adakv", kUnnamedArguments:
// [{"name": "snapkv", "window_size": 32}], "alpha_safeguard": 0.2}. A bare word is a string, and
// Python's True, False and None are understood. Throws InputError, naming the column.
Json parse_call(std::string_view text);

}  // namespace kvbench::presses
