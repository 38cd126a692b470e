#pragma once

#include <span>
#include <string>

#include "text/tokenizer.h"

namespace kvbench::text {

// Decodes an output so that its thinking trace stands between <think> and </think>. Those tags stay
// even where they are special tokens. gpt-oss has channels in their place, and all that it writes
// outside the channel `final` becomes the trace.
std::string decode_with_trace(const Tokenizer& tokenizer, std::span<const Token> tokens);

}  // namespace kvbench::text
