#pragma once

#include <vector>

#include "engine/job.h"
#include "engine/memory/layer_state.h"

namespace kvbench::engine {

// All layers of one sequence, and the account of what they keep.
class SequenceCache {
 public:
  struct Origin {
    int64_t prefilled = 0;       // tokens that the layers have seen
    int64_t context_tokens = 0;  // more, if the press feeds its context
    int64_t kv_heads = 0;
    bool spans_layers = false;  // no layer could be freed before the last was seen
  };

  SequenceCache(std::vector<LayerState> layers, const Origin& origin);

  [[nodiscard]] std::vector<LayerState>& layers() { return layers_; }
  [[nodiscard]] int64_t next_position() const { return next_position_; }
  [[nodiscard]] int64_t context_tokens() const { return origin_.context_tokens; }
  [[nodiscard]] bool takes_single_tokens() const;

  // Call once a pass has been through all layers.
  void advance(int64_t tokens);
  // Fills in what was kept and what it cost.
  void report(const std::vector<int32_t>& evidence, bool details, Outcome& outcome) const;

 private:
  [[nodiscard]] std::vector<Tensor> held(int64_t limit) const;
  [[nodiscard]] std::vector<Tensor> of_pressed_layers(const std::vector<Tensor>& by_layer) const;
  [[nodiscard]] int64_t bytes() const;
  [[nodiscard]] bool evicted_after_context() const;
  void note_compressed_context();

  std::vector<LayerState> layers_;
  Origin origin_;
  int64_t next_position_;
  CacheBytes bytes_;
  std::vector<Tensor> kept_;  // by layer, as the context stood once it was compressed
  int64_t kept_entries_ = 0;
};

}  // namespace kvbench::engine
