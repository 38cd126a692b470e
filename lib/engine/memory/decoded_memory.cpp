#include "engine/memory/decoded_memory.h"

namespace kvbench::engine {
namespace {

// Rows [tokens, heads, head_dim] as they come back from a store.
Tensor round_trip(const Tensor& rows, const cache::Coding& coding) {
  const int64_t tokens = rows.size(0);
  std::vector<kernels::HeadSpan> heads;
  heads.reserve(rows.size(1));
  for (int64_t head = 0; head < rows.size(1); ++head) heads.push_back({head * tokens, tokens});
  const auto store = coding(rows.transpose(0, 1).contiguous().flatten(0, 1), heads);
  store->settle(heads);
  return store->read().unflatten(0, {-1, tokens}).transpose(0, 1).contiguous();
}

}  // namespace

DecodedMemory::DecodedMemory(const PressedLayer& layer, const cache::RaggedCache& coded,
                             cache::Ledger ledger, int64_t planned_tokens)
    : ViewMemory(layer.spec,
                 {.entries = std::make_shared<cache::RaggedCache>(coded.read()),
                  .kept = layer.kept,
                  .is_copy = true},
                 layer.full->without_entries(), planned_tokens),
      store_(layer.selection.store.value_or(cache::Store{})),
      ledger_(std::move(ledger)) {}

void DecodedMemory::update(const presses::Pass& pass) {
  if (!pass.entries.step.defined()) ledger_.append(pass.entries.count);
}

void DecodedMemory::round(const presses::Pass& pass, BatchRounding& rounding) {
  cache::NewEntries entries = pass.entries;
  const auto replace = [&](Tensor& rows, size_t store, const cache::Coding& coding) {
    const std::string& format = ledger_.codings().at(store).format;
    if (format.empty()) return;
    Tensor& known = rounding.rows.at(store)[format];
    if (!known.defined()) known = round_trip(rows, coding);
    rows = known;
  };
  replace(entries.keys, 0, store_.keys);
  replace(entries.values, 1, store_.values);
  entries.deferred = &rounding.moves;
  own_.replace_last(entries);
}

void DecodedMemory::count_captured_step() {
  ViewMemory::count_captured_step();
  ledger_.append(1);
}

}  // namespace kvbench::engine
