#pragma once

#include <cstdint>
#include <span>

namespace kvbench::kernels {
struct CodedRows;
}

namespace kvbench::kernels::cpu {

// Writes the rows at the slots `start` + `indices` as float32 [indices, width], rounded to the
// model's type. The indices must not descend, and the width is a multiple of kHeadDimMultiple.
void decode_rows(const CodedRows& rows, int64_t start, std::span<const int32_t> indices,
                 float* decoded);

}  // namespace kvbench::kernels::cpu
