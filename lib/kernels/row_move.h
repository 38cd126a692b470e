#pragma once

#include <cstdint>

namespace kvbench::kernels {

// One row to copy, by addresses on one device.
struct RowMove {
  const char* source;  // null writes zeros
  char* target;
  const int64_t* shift;  // if not null, the row lands that many rows after `target`
  int64_t bytes;
};

}  // namespace kvbench::kernels
