#pragma once

#include <cstdint>
#include <vector>

namespace kvbench {

using Token = int32_t;
using Tokens = std::vector<Token>;

}  // namespace kvbench
