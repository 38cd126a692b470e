#pragma once

#include <map>
#include <string>

#include "engine/prefill/compression.h"

namespace kvbench::engine {

// A cell whose budget in bytes has become a count, with Budget::bytes as its limit.
struct Fit {
  Cell cell;
  std::string error{};  // if no count fits
};

// Finds the most entries that fit into a budget in bytes. Presses decide during the prefill, so
// this must be known before it. Each press is therefore rehearsed on the context's first layer,
// which stands in for all layers, and the memories that it gives are measured.
class ByteFitter {
 public:
  ByteFitter(const model::Model& model, presses::LayerView& layer) : model_(model), layer_(layer) {}

  Fit fit(const Cell& cell, const Request& request, const CompressionOptions& options);

 private:
  Fit search(Cell cell, const Request& request, const CompressionOptions& options);
  // The bytes that the budget bounds. Throws RunError if the press fails.
  int64_t rehearse(const Cell& cell, const Request& request, const CompressionOptions& options);

  const model::Model& model_;
  presses::LayerView& layer_;
  std::map<uint64_t, Fit> known_;
};

}  // namespace kvbench::engine
