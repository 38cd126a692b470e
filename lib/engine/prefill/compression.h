#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/job.h"
#include "engine/memory/sequence_cache.h"
#include "presses/core/press.h"

namespace kvbench::engine {

using FullLayers = std::vector<std::shared_ptr<const cache::RaggedCache>>;

// What a request asks of every cell's compression, besides its press and budget.
struct CompressionOptions {
  // These positions are put back into every kept set, in place of the least valued.
  std::vector<int32_t> restored{};
  std::span<const int32_t> protected_positions{};  // see Job; they must outlive the compression
  bool recompress = false;                         // see Request
};

// What one cell's press decides for one context, layer by layer.
class Compression {
 public:
  // The context is needed only for protection and recompress, and must outlive every sequence.
  explicit Compression(Cell cell, CompressionOptions options = {},
                       std::span<const Token> context = {});
  // A compression that has failed before it began.
  Compression(Cell cell, std::string error) : cell_(std::move(cell)), error_(std::move(error)) {}

  // How the context is fed. Without a chunked prefill, all of it is among the first tokens.
  [[nodiscard]] presses::ChunkedPrefill chunks(const model::Manifest& model, int64_t tokens) const;

  // Call this with each layer in turn. After a failure it does nothing, and error() says why.
  void observe(presses::LayerView& layer);
  // Makes the kept sets of the layers that are decided, which waits for the device. A press that
  // spans layers has decided none until it has seen the last.
  void settle() { settle(std::array{this}); }
  // The same for many cells, with few launches and waits. On a GPU, a score that is NaN may then be
  // found only when they settle.
  static void observe(std::span<Compression* const> all, presses::LayerView& layer);
  static void settle(std::span<Compression* const> all);
  [[nodiscard]] PressedLayer settled_layer(size_t layer,
                                           std::shared_ptr<const cache::RaggedCache> full) const;
  // Adds a memory for each settled layer that has none yet, and lets go of that layer in `full`.
  void add_memories(FullLayers& full, bool compacts, int64_t planned_tokens,
                    Memories& memories) const;

  [[nodiscard]] const Cell& cell() const { return cell_; }
  [[nodiscard]] const presses::Parts& parts() const { return parts_; }
  [[nodiscard]] const std::string& error() const { return error_; }

  // The rest is for when all layers are settled.
  [[nodiscard]] SequenceCache cache_of(const model::Model& model, Memories memories,
                                       int64_t context_tokens) const;
  // The press's own metrics and warnings.
  [[nodiscard]] Outcome notes() const;
  // It is equal for cells that are bound to give the same answer. A cell has none if it has any
  // part besides its kept set, or a budget in bytes.
  [[nodiscard]] std::optional<uint64_t> signature() const;
  // The entries that the cell must copy even when it shares the prefill.
  [[nodiscard]] int64_t private_entries() const;
  // The same kept sets, decode policies and readers, with no edit, store or renumbering.
  [[nodiscard]] Compression evictions_only() const;

 private:
  static void check_scores(std::span<Compression* const> all);
  void share_budget();
  void finalize(size_t layer);
  void reconcile();

  Cell cell_;
  presses::Parts parts_;
  CompressionOptions options_;
  std::span<const Token> context_;
  presses::Budget budget_;  // what the protected tokens leave of the cell's
  std::string error_;
  std::vector<presses::LayerPlace> places_;
  std::vector<presses::Selection> selections_;
  std::vector<presses::UncheckedScores> unchecked_;
  size_t decided_layers_ = 0;
  bool has_seen_all_ = false;
  std::vector<KeptLayer> kept_layers_;
  std::shared_ptr<const KeptSet> kept_;
};

}  // namespace kvbench::engine
