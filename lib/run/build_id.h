#pragma once

namespace kvbench::run {

// The version and a digest of the library's sources, such as "0.1.0+3fa9c2d1". CMake defines it.
const char* build_id();

}  // namespace kvbench::run
