#pragma once

#include <cstdint>
#include <span>

#include "kernels/draw.h"

namespace kvbench::kernels::cpu {

// draw_tokens for one row of logits.
int64_t draw_from_row(std::span<const float> logits, int64_t best, const Draw& draw);

}  // namespace kvbench::kernels::cpu
