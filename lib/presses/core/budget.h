#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace kvbench::presses {

// Truncated in double as in kvpress, so the share 1 - 0.9 of 1000 is 99.
inline int64_t share_of(int64_t count, double share) {
  return static_cast<int64_t>(static_cast<double>(count) * share);
}

// How much a cell may keep: a ratio, a count, or neither for a press that sets its own.
struct Budget {
  std::optional<double> ratio{};    // the share evicted
  std::optional<int64_t> tokens{};  // entries a head

  // Entries a head may hold. A count may exceed the context, which leaves room while decoding.
  [[nodiscard]] int64_t capacity(int64_t context_tokens) const {
    if (tokens) return *tokens;
    return std::max<int64_t>(1, share_of(context_tokens, 1 - ratio.value_or(0)));
  }

  // Entries a head keeps of the context.
  [[nodiscard]] int64_t kept(int64_t context_tokens) const {
    return std::min(capacity(context_tokens), context_tokens);
  }

  // The ratio, for formulas that need one also when the budget is a count.
  [[nodiscard]] double evicted_share(int64_t context_tokens) const {
    return ratio.value_or(1 - static_cast<double>(kept(context_tokens)) /
                                  static_cast<double>(context_tokens));
  }

  // kept() before it is rounded.
  [[nodiscard]] double exact_kept(int64_t context_tokens) const {
    if (tokens) return static_cast<double>(kept(context_tokens));
    return static_cast<double>(context_tokens) * (1 - ratio.value_or(0));
  }

  // For `part` of the context's tokens, if all parts are to lose the same share.
  [[nodiscard]] Budget of_part(int64_t part, int64_t context_tokens) const {
    if (!tokens) return *this;
    return {.tokens = std::max<int64_t>(1, part * kept(context_tokens) / context_tokens)};
  }
};

}  // namespace kvbench::presses
