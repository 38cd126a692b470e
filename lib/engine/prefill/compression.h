#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/job.h"
#include "engine/memory/sequence_cache.h"
#include "presses/core/press.h"

namespace kvbench::engine {

using FullLayers = std::vector<std::shared_ptr<const cache::RaggedCache>>;

// What one cell's press decides for one context, layer by layer.
class Compression {
 public:
  // `restored` positions are put back into every kept set, in place of the least valued.
  explicit Compression(Cell cell, std::vector<int32_t> restored = {});

  // Call this with each layer in turn. After a failure it does nothing, and error() says why.
  void observe(presses::LayerView& layer);
  // Makes the kept sets of the layers that are decided, which waits for the device. A press that
  // spans layers has decided none until it has seen the last.
  void settle();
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
  // part besides its kept set.
  [[nodiscard]] std::optional<uint64_t> signature() const;
  // The entries that the cell must copy even when it shares the prefill.
  [[nodiscard]] int64_t private_entries() const;
  // The same kept sets and decode policies, with no edit, store or reader.
  [[nodiscard]] Compression evictions_only() const;

 private:
  void finalize(presses::Selection& selection) const;
  void reconcile();

  Cell cell_;
  presses::Parts parts_;
  std::vector<int32_t> restored_;
  std::string error_;
  std::vector<const model::LayerSpec*> specs_;
  std::vector<presses::Selection> selections_;
  size_t decided_layers_ = 0;
  bool has_seen_all_ = false;
  std::vector<KeptLayer> kept_layers_;
  std::shared_ptr<const KeptSet> kept_;
};

}  // namespace kvbench::engine
