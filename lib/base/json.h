#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/json_fwd.h"

namespace kvbench {

// Never throws: bytes that are not UTF-8 become U+FFFD. One line, unless an indent is given.
inline std::string dump_json(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

// The start of a value, short enough to quote in a message.
inline std::string excerpt(const Json& value) {
  constexpr size_t kLongest = 60;
  const std::string text =
      value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

}  // namespace kvbench
