#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace kvbench {

// How much a cell may keep: a ratio, a count, or neither for a press that sets its own.
struct Budget {
  std::optional<double> ratio{};    // the share evicted
  std::optional<int64_t> tokens{};  // entries a head

  // Entries a head may hold. A count may exceed the context, which leaves room while decoding.
  [[nodiscard]] int64_t capacity(int64_t context_tokens) const {
    if (tokens) return *tokens;
    // Truncated in double as in kvpress, so 1000 tokens at 0.9 keep 99.
    const double kept = static_cast<double>(context_tokens) * (1 - ratio.value_or(0));
    return std::max<int64_t>(1, static_cast<int64_t>(kept));
  }

  // Entries a head keeps of the context.
  [[nodiscard]] int64_t kept(int64_t context_tokens) const {
    return std::min(capacity(context_tokens), context_tokens);
  }
};

}  // namespace kvbench
