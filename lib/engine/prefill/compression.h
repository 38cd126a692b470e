#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/job.h"
#include "presses/core/press.h"

namespace kvbench::engine {

// What one cell's press decides for one context, layer by layer.
class Compression {
 public:
  // `restored` positions are put back into every kept set, in place of the least valued.
  Compression(Cell cell, std::vector<int32_t> restored);

  // Call with each layer in turn. After a failure these do nothing, and error() says why.
  void observe(presses::LayerView& layer);
  [[nodiscard]] const std::string& error() const { return error_; }

  // Moves the final kept sets to the CPU, which keeps the accounts. This waits for the device.
  void collect();

  [[nodiscard]] bool spans_layers() const { return spans_layers_; }
  // Final as soon as observed, or if the press spans layers, once all have been.
  [[nodiscard]] const std::vector<presses::Selection>& selections() const { return selections_; }
  // Equal for cells that are bound to give the same answer; none if that cannot be told.
  [[nodiscard]] std::optional<uint64_t> signature() const;
  // The entries that the cell must copy, even when it shares the prefill.
  [[nodiscard]] int64_t private_entries() const;

 private:
  void finalize(presses::Selection& selection) const;
  void reconcile();

  Cell cell_;
  std::vector<int32_t> restored_;
  bool spans_layers_;
  std::vector<presses::Selection> selections_;
  std::vector<size_t> pressed_layers_;
  std::string error_;
};

// Whether a cell must own its entries, because it will change them.
inline bool needs_own_entries(const presses::Selection& selection) {
  return selection.policy || selection.storage;
}

// Whether it needs a copy of what it keeps, even when it shares the prefill.
inline bool needs_copy(const presses::Selection& selection) {
  return needs_own_entries(selection) || !selection.edits.empty();
}

// Adds those that the outcome does not have yet.
void add_warnings(Outcome& outcome, const std::vector<std::string>& warnings);

// The bits of a bool tensor, for hashing.
std::string flags_of(const Tensor& mask);

}  // namespace kvbench::engine
