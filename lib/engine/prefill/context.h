#pragma once

#include <map>
#include <memory>
#include <optional>

#include "engine/prefill/compression.h"
#include "engine/prefill/prefill.h"
#include "engine/sequence.h"

namespace kvbench::engine {

// A job's context, compressed for any of its cells. If it `shares`, it is prefilled
// once; otherwise, and for a press that feeds its context, each time that it is opened.
class Context {
 public:
  // If the options ask for diagnostics, it can also be opened for uncompressed_cell().
  Context(const model::Model& model, const Job& job, const EngineOptions& options, bool shares);

  // The cell's decisions from the shared prefill; null if it runs its own.
  [[nodiscard]] const Compression* shared(const Request& query, const Cell& cell) const;

  struct Opened {
    std::optional<OpenContext> context;  // none if the press failed
    Outcome notes;                       // the press's error, or its metrics and warnings
  };
  [[nodiscard]] Opened open(const Request& query, const Cell& cell, bool as_shadow = false) const;
  [[nodiscard]] static Outcome notes(const Compression& compression);

  // Of that many entries, counted over all layers and heads.
  [[nodiscard]] int64_t bytes_of(int64_t entries) const;
  // What the shared prefill holds, and that less the entries outside a sliding window.
  [[nodiscard]] int64_t full_bytes() const;
  [[nodiscard]] int64_t uncompressed_bytes() const;

 private:
  using Key =
      std::tuple<std::string, std::optional<double>, std::optional<int64_t>, const Request*>;
  using FullLayers = std::vector<std::shared_ptr<const cache::RaggedCache>>;

  [[nodiscard]] static Key key_of(const Request& query, const Cell& cell);
  [[nodiscard]] PrefillOptions prefill_options(bool wants_output) const;
  [[nodiscard]] Opened open_alone(const Request& query, const Cell& cell, Holding holding) const;
  // Adds a state for each of `full` that has none yet, and lets go of it.
  void hold(FullLayers& full, const Compression& compression, Holding holding,
            int64_t planned_tokens, std::vector<LayerState>& layers) const;
  [[nodiscard]] SequenceCache cache_of(std::vector<LayerState> layers,
                                       const Compression& compression, int64_t prefilled) const;

  const model::Model& model_;
  const Job& job_;
  const EngineOptions& options_;
  std::map<Key, Compression> compressions_;
  FullLayers full_;
  Tensor output_;
};

const Cell& uncompressed_cell();

// At most this many tokens follow the context.
int64_t planned_tokens(const Request& query);

}  // namespace kvbench::engine
