#pragma once

#include "presses/core/selection.h"

namespace kvbench::presses {

// Gives a selection the decode policy for `recompress`. Between two turns it cuts each head back to
// what the head kept of the context, plus `room`. A policy that the selection has already must be
// that of a chunked prefill, and goes on serving it.
void evict_between_turns(Selection& selection, const LayerPlace& place,
                         std::span<const Token> context, int64_t room);

}  // namespace kvbench::presses
