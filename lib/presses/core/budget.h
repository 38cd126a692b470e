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
  std::optional<int64_t> tokens{};  // the entries that each head keeps
  // A budget in bytes is a share of the full cache or a size. The engine turns it into a count for
  // each context, so a press meets it only in Press::check.
  std::optional<double> byte_share{};
  std::optional<int64_t> bytes{};

  [[nodiscard]] bool is_in_bytes() const { return byte_share || bytes; }

  // The entries that a head may hold. A token budget may exceed the context, which leaves room
  // while decoding.
  [[nodiscard]] int64_t capacity(int64_t context_tokens) const {
    if (tokens) return *tokens;
    return std::max<int64_t>(1, share_of(context_tokens, 1 - ratio.value_or(0)));
  }

  // The entries of the context that a head keeps.
  [[nodiscard]] int64_t kept(int64_t context_tokens) const {
    return std::min(capacity(context_tokens), context_tokens);
  }

  // The compression ratio, which is worked out from the context if this is a token budget.
  [[nodiscard]] double evicted_share(int64_t context_tokens) const {
    return ratio.value_or(1 - static_cast<double>(kept(context_tokens)) /
                                  static_cast<double>(context_tokens));
  }

  // kept() before it is rounded.
  [[nodiscard]] double exact_kept(int64_t context_tokens) const {
    if (tokens) return static_cast<double>(kept(context_tokens));
    return static_cast<double>(context_tokens) * (1 - ratio.value_or(0));
  }

  // The budget for a part of the context with `part` tokens, such that all parts lose the same
  // share.
  [[nodiscard]] Budget of_part(int64_t part, int64_t context_tokens) const {
    if (!tokens) return *this;
    return {.tokens = std::max<int64_t>(1, part * kept(context_tokens) / context_tokens)};
  }
};

// A cell's budget as a scorer gets it. Most scorers never look at it, and are then run once for all
// budgets.
class WatchedBudget {
 public:
  WatchedBudget(const Budget& budget, bool& is_read) : budget_(&budget), is_read_(&is_read) {}

  const Budget* operator->() const {
    *is_read_ = true;
    return budget_;
  }
  const Budget& operator*() const { return *operator->(); }

 private:
  const Budget* budget_;
  bool* is_read_;
};

}  // namespace kvbench::presses
