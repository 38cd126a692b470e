#pragma once

#include <array>
#include <optional>
#include <vector>

#include "cache/ragged_cache.h"

namespace kvbench::cache {

// Counts the bytes that a coded cache would take as tokens are appended to it, without holding it.
class Ledger {
 public:
  // There is none unless both stores code each token by itself, after the pass that brings it.
  static std::optional<Ledger> of(const RaggedCache& cache);

  void append(int64_t tokens);

  // These are what the cache would say. The second is from before the last tokens were coded.
  [[nodiscard]] int64_t bytes() const;
  [[nodiscard]] int64_t pass_bytes() const { return pass_bytes_; }
  [[nodiscard]] double read_bytes_per_entry() const;

  // Of the keys, and of the values.
  [[nodiscard]] const std::array<TokenCoding, 2>& codings() const { return codings_; }

 private:
  Ledger() = default;

  [[nodiscard]] int64_t slots() const;
  [[nodiscard]] int64_t store_bytes(size_t store) const;

  std::array<TokenCoding, 2> codings_;
  std::array<int64_t, 2> range_bytes_{};  // what the stores hold besides their slots
  std::vector<int64_t> lengths_;
  std::vector<int64_t> capacities_;
  int64_t growth_limit_ = 0;
  int64_t pass_bytes_ = 0;
};

}  // namespace kvbench::cache
