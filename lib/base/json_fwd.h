#pragma once

#include <nlohmann/json_fwd.hpp>

namespace kvbench {

// Keys keep the order in which they were written. Sources include "base/json.h".
using Json = nlohmann::ordered_json;

}  // namespace kvbench
