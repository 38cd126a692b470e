#pragma once

#include "cache/row_store.h"

namespace kvbench::cache {

// Each row is coded by itself, in RowStore::settle. See CodedRows for `rotation`.
Coding encoded(const kernels::Codec& codec, int64_t rotation);

}  // namespace kvbench::cache
