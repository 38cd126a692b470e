#pragma once

#include "cache/row_store.h"

namespace kvbench::cache {

// Which numbers share a range, and which rows stay exact.
struct Quantization {
  enum class Sharing : uint8_t {
    kSlot,     // all channels of the rows that the heads received together
    kChannel,  // one channel of group_size consecutive tokens of a head
    kToken,    // group_size channels of one row
  };

  int64_t bits = 4;
  Sharing sharing = Sharing::kSlot;
  int64_t group_size = 1;
  int64_t residual = 0;  // the newest rows of a head that stay exact
  at::ScalarType range_type = at::kFloat;
  int64_t rotation = 1;  // see kernels::CodedRows
};

// Each row is quantised once, in RowStore::settle.
Coding quantized(const Quantization& format);

}  // namespace kvbench::cache
