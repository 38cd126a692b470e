#include "cache/ledger.h"

#include <numeric>

namespace kvbench::cache {

std::optional<Ledger> Ledger::of(const RaggedCache& cache) {
  const std::optional<TokenCoding> keys = cache.keys_->token_coding();
  const std::optional<TokenCoding> values = cache.values_->token_coding();
  if (!keys || !values || cache.codes_at_once_ || !cache.counts_positions_ ||
      cache.bias_.defined() || cache.state_.defined())
    return std::nullopt;
  Ledger ledger;
  ledger.codings_ = {*keys, *values};
  ledger.range_bytes_ = {cache.keys_->bytes() - cache.slots() * keys->slot_bytes,
                         cache.values_->bytes() - cache.slots() * values->slot_bytes};
  ledger.lengths_ = cache.lengths();
  for (int64_t head = 0; head < cache.head_count(); ++head) {
    ledger.capacities_.push_back(cache.capacity(head));
  }
  ledger.growth_limit_ = cache.growth_limit_;
  return ledger;
}

void Ledger::append(int64_t tokens) {
  const bool fits = std::ranges::equal(
      lengths_, capacities_, [&](int64_t length, int64_t room) { return length + tokens <= room; });
  for (size_t head = 0; head < lengths_.size(); ++head) {
    const int64_t length = std::exchange(lengths_[head], lengths_[head] + tokens);
    if (!fits) capacities_[head] = grown_capacity(length, lengths_[head], growth_limit_);
  }
  pass_bytes_ = bytes();
  for (size_t store = 0; store < codings_.size(); ++store) {
    pass_bytes_ += tokens * std::ssize(lengths_) * codings_.at(store).waiting_bytes;
    range_bytes_.at(store) += tokens * codings_.at(store).token_bytes;
  }
}

int64_t Ledger::slots() const { return std::reduce(capacities_.begin(), capacities_.end()); }

int64_t Ledger::store_bytes(size_t store) const {
  return slots() * codings_.at(store).slot_bytes + range_bytes_.at(store);
}

int64_t Ledger::bytes() const {
  return store_bytes(0) + store_bytes(1) + slots() * int64_t{sizeof(int32_t)} +
         std::ssize(lengths_) * RaggedCache::kHeadBytes;
}

double Ledger::read_bytes_per_entry() const {
  const auto count = static_cast<double>(slots());
  return static_cast<double>(store_bytes(0)) / count + static_cast<double>(store_bytes(1)) / count;
}

}  // namespace kvbench::cache
