#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/tokens.h"

namespace kvbench::model {

// With n frequencies, RoPE rotates channel c together with channel c + n, for each c below n.
struct RopeSpec {
  std::vector<float> frequencies;
  float amplitude = 1;
  // LongRoPE uses these instead in a pass that makes its sequence longer than `switch_length`.
  // Earlier keys stay as they are. A context counts as one pass, even if it is prefilled in chunks.
  std::vector<float> long_frequencies{};
  int64_t switch_length = 0;

  [[nodiscard]] bool switches() const { return !long_frequencies.empty(); }
  // The plain RoPE that applies to a pass which ends at that length.
  [[nodiscard]] RopeSpec at_length(int64_t length) const {
    return {switches() && length > switch_length ? long_frequencies : frequencies, amplitude};
  }

  bool operator==(const RopeSpec&) const = default;
};

// An attention layer. Outside this module, no other kind counts as a layer.
struct LayerSpec {
  RopeSpec rope;
  float attention_scale = 1;
  int64_t sliding_window = 0;  // a query sees this many positions, its own included; 0 for all
  bool pressed = true;         // if false, the layer is never compressed or counted in the ratio
  // One for each query head, if the model has them; see kernels::Queries.
  std::vector<float> sink_logits{};
  // The recurrent layers that run just before this one, by their index among all recurrent layers.
  std::vector<int64_t> recurrent_before{};

  // The positions below this are out of the window of the next query, and of all later ones.
  [[nodiscard]] int64_t expired_before(int64_t next_position) const {
    return sliding_window > 0 ? std::max<int64_t>(0, next_position + 1 - sliding_window) : 0;
  }
};

// The sizes that all recurrent layers of a model share. All are 0 if it has none.
struct RecurrentSpec {
  int64_t layers = 0;
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t filter_width = 0;

  [[nodiscard]] int64_t channels() const {
    return 2 * key_heads * key_dim + value_heads * value_dim;
  }
};

// The description of a model that its bundle stores in manifest.json.
struct Manifest {
  std::string source;  // a hub name, or the name of a folder
  std::string revision;
  std::string digest;  // identifies the weights and the configuration
  std::string architecture;
  int64_t hidden_size = 0;
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocab_size = 0;
  int64_t context_limit = 0;
  Tokens stop_ids;
  std::vector<LayerSpec> layers;
  RecurrentSpec recurrent{};
  int64_t capturable_rows = INT32_MAX;  // A CUDA graph can hold a step of at most this many rows.
};

// What transformers computed in float32 after the last token of a short prompt.
struct LogitsProbe {
  Tokens prompt;
  Tokens ids;  // a sample of the vocabulary that includes the most likely tokens
  std::vector<float> logits;
};

}  // namespace kvbench::model
