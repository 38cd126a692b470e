#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cache/ragged_cache.h"
#include "model/recurrent.h"
#include "presses/core/replay.h"

namespace kvbench::engine {

// The replays of one prefill. When a press asks for one, it is run up to the layer that is on view.
class PrefillReplay : public presses::Replay {
 public:
  // `recurrent` is the state that the prefill fills as it goes.
  PrefillReplay(const model::Model& model, const model::RecurrentState& recurrent,
                int64_t context_tokens, int64_t chunk)
      : model_(model), recurrent_(recurrent), context_tokens_(context_tokens), chunk_(chunk) {}

  // Call this with each layer's full cache in turn. It does not keep them alive.
  void show(const std::shared_ptr<const cache::RaggedCache>& layer) { layers_.emplace_back(layer); }

  const presses::Replayed& run(const Tokens& tokens) override;

 private:
  struct Progress {
    int64_t next_layer = 0;
    Tensor hidden;  // the input of that layer
    presses::Replayed last;
  };

  void run_next_layer(Progress& progress) const;

  const model::Model& model_;
  const model::RecurrentState& recurrent_;
  int64_t context_tokens_;
  int64_t chunk_;
  std::vector<std::weak_ptr<const cache::RaggedCache>> layers_;
  std::map<Tokens, Progress> replays_;
};

}  // namespace kvbench::engine
