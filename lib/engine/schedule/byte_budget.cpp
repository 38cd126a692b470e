#include "engine/schedule/byte_budget.h"

#include "engine/engine.h"
#include "engine/failure.h"
#include "engine/measure/rehearsal.h"

namespace kvbench::engine {
namespace {

// Low-rank factors span layers, so one layer cannot stand in for all. But they are chosen to cost
// as much as the keys and values of `count` entries, and all layers share one list of positions.
int64_t low_rank_bytes(const model::Model& model, int64_t tokens, int64_t count) {
  constexpr int64_t kPosition = sizeof(int32_t);
  int64_t bytes = tokens * kPosition;
  for (const model::LayerSpec& layer : model.manifest().layers) {
    const int64_t rows = tokens - layer.expired_before(tokens);
    bytes += cache::RaggedCache::kHeadBytes +
             (layer.pressed ? std::min(count, rows) * (entry_bytes(model) - kPosition)
                            : rows * entry_bytes(model));
  }
  return bytes * model.manifest().kv_heads;
}

}  // namespace

Fit ByteFitter::fit(const Cell& cell, const Request& request, const CompressionOptions& options) {
  const int64_t full = full_cache_bytes(model_, layer_.tokens());
  const int64_t limit =
      cell.budget.bytes.value_or(presses::share_of(full, cell.budget.byte_share.value_or(0)));
  Hasher key = Hasher().add(cell.press.spec).add(limit).add(options.recompress ? 1 : 0);
  // What a decode policy holds at most depends on the lengths of the passes.
  for (int64_t turn = 0; cell.press.evicts_while_decoding && turn < request.turns(); ++turn) {
    key.add(std::ssize(turn == 0 ? request.question : request.later_turns[turn - 1].prompt));
    key.add(request.decoding_of(turn).most_tokens());
  }
  if (!known_.contains(key.value())) {
    known_[key.value()] = search({cell.press, {.bytes = limit}}, request, options);
  }
  return known_[key.value()];
}

Fit ByteFitter::search(Cell cell, const Request& request, const CompressionOptions& options) {
  const int64_t tokens = layer_.tokens();
  const int64_t full = full_cache_bytes(model_, tokens);
  const presses::Parts parts = cell.press.press->parts();
  // With two of these, the bookkeeping depends a little on which entries each layer keeps.
  const bool varies =
      parts.uneven_heads ? parts.policy || parts.store_bits : parts.policy && parts.store_bits;
  const int64_t limit = cell.budget.bytes.value_or(0);
  const int64_t aim = limit - (varies ? std::min(full / 100, limit / 16) : 0);

  // Counts up to `low` fit or are too small for the press, and those from `high` on do not fit.
  int64_t low = 0;
  const int64_t beyond =
      tokens + (cell.press.evicts_while_decoding ? request.planned_tokens() : 0) + 1;
  int64_t high = beyond;
  int64_t low_bytes = 0;
  int64_t high_bytes = 0;
  std::string failure;  // at `low`
  int64_t bytes = full;
  for (int64_t count = tokens, stride = 0; high - low > 1; stride = 2 * stride + 1) {
    // It scales the last count by how far its bytes were off, until it can bisect.
    const auto scaled = static_cast<int64_t>(static_cast<double>(count) * static_cast<double>(aim) /
                                             static_cast<double>(bytes));
    if (low > 0 && high < beyond) {
      count = (low + high) / 2;
    } else {
      count = bytes <= aim ? std::max(scaled, count + stride) : std::min(scaled, count - stride);
    }
    cell.budget.tokens = count = std::clamp(count, low + 1, high - 1);
    std::string error;
    bytes = aim / 2 + 1;  // If the press fails, the next count is twice as large.
    unless_failed(error, [&] { bytes = rehearse(cell, request, options); });
    if (bytes > aim && error.empty()) {
      std::tie(high, high_bytes) = std::pair{count, bytes};
    } else {
      std::tie(low, low_bytes, failure) = std::tuple{count, bytes, error};
    }
  }

  // Under recompress, a count beyond the context leaves room for later turns.
  const bool has_room = options.recompress && !cell.press.evicts_while_decoding && low == tokens;
  const double spare =
      static_cast<double>(aim) / static_cast<double>(std::max<int64_t>(1, low_bytes));
  cell.budget.tokens = has_room ? presses::share_of(tokens, spare) : low;
  if (low > 0 && failure.empty()) return {cell};
  cell.budget.tokens = 0;
  if (high == beyond) return {cell, failure};
  return {cell,
          fmt::format("the budget is {} bytes, and the press needs at least {}{}{}", limit,
                      high_bytes + limit - aim, failure.empty() ? "" : "; with less, ", failure)};
}

int64_t ByteFitter::rehearse(const Cell& cell, const Request& request,
                             const CompressionOptions& options) {
  const model::Manifest& manifest = model_.manifest();
  Compression compression(cell, options, layer_.token_ids());
  if (compression.parts().low_rank) {
    return low_rank_bytes(model_, layer_.tokens(), cell.budget.kept(layer_.tokens()));
  }
  const presses::ChunkedPrefill chunks = compression.chunks(manifest, layer_.tokens());
  presses::LayerView& view = layer_.narrowed(0, chunks.first_tokens);
  for (int64_t layer = 0; layer < model_.layers(); ++layer) {
    view.stand_in_for(manifest, layer);
    compression.observe(view);
  }
  compression.settle();
  if (!compression.error().empty()) throw RunError("{}", compression.error());

  const presses::LayerTensors& shown = view.tensors();
  const auto full = std::make_shared<const cache::RaggedCache>(
      kernels::KeyValues::dense(shown.keys, shown.values, shown.positions));
  const Rehearsal rehearsal(model_, layer_, request, chunks,
                            compression.parts().store_bits.has_value());
  // Layers that look alike are measured once.
  std::map<std::array<int64_t, 5>, int64_t> measured;
  int64_t total = 0;
  for (int64_t index = 0; index < model_.layers(); ++index) {
    const PressedLayer layer = compression.settled_layer(index, full);
    const presses::Selection& parts = layer.selection;
    int64_t& bytes = measured[{layer.kept.entries(), layer.spec.sliding_window,
                               parts.policy ? 1 : 0, parts.store ? 1 : 0, std::ssize(parts.edits)}];
    if (bytes == 0) bytes = rehearsal.bytes(layer, cell.press.evicts_while_decoding);
    total += bytes;
  }
  return total;
}

}  // namespace kvbench::engine
