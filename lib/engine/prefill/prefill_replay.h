#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "cache/ragged_cache.h"
#include "model/model.h"
#include "presses/core/replay.h"

namespace kvbench::engine {

// The replays of one prefill. Each is carried to the layer on view when a press asks for it.
class PrefillReplay : public presses::Replay {
 public:
  PrefillReplay(const model::Model& model, std::span<const Token> context, int64_t chunk)
      : model_(model), context_(context), chunk_(chunk) {}

  // Call with each layer's full cache in turn. It is not kept alive.
  void show(const std::shared_ptr<const cache::RaggedCache>& layer) { layers_.emplace_back(layer); }

  const presses::Replayed& run(const Tokens& tokens) override;
  [[nodiscard]] text::Framing framing() const override;

 private:
  struct Track {
    int64_t layer = 0;
    Tensor input;   // of that layer
    Tensor values;  // [heads, rows, head_dim]
    presses::Replayed shown;
  };

  [[nodiscard]] Track enter(int64_t layer, const Tensor& input) const;
  [[nodiscard]] Tensor output_of(const Track& track) const;

  const model::Model& model_;
  std::span<const Token> context_;
  int64_t chunk_;
  std::vector<std::weak_ptr<const cache::RaggedCache>> layers_;
  std::map<Tokens, Track> tracks_;
};

}  // namespace kvbench::engine
