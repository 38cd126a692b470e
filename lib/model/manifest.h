#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/tokens.h"

namespace kvbench {

// Channel c of the first 2 * frequencies.size() pairs with channel c + frequencies.size().
struct RopeSpec {
  std::vector<float> frequencies;
  float amplitude = 1;

  bool operator==(const RopeSpec&) const = default;
};

struct LayerSpec {
  RopeSpec rope;
  float attention_scale = 1;
  int64_t sliding_window = 0;  // a query sees this many positions, its own included; 0 for all
};

// What a bundle says of its model.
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
};

// What transformers computed in float32 after the last token of a short prompt.
struct LogitsProbe {
  Tokens prompt;
  Tokens ids;  // a sample of the vocabulary, the best ids among them
  std::vector<float> logits;
};

}  // namespace kvbench
