#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "presses/core/selection.h"

namespace kvbench::presses {

class Scorer;

// A scorer needs a context of more tokens than this.
struct TokenFloor {
  int64_t tokens = 0;
  std::string_view parameter{};  // the parameter that sets the floor
};

// What a press reads of a layer, besides its keys and values.
struct Inputs {
  // While decoding, these two are buffered only for a scorer that reads them.
  bool queries = false;
  bool hidden = false;
  bool every_row = false;      // It reads them for every entry, and a cache does not keep them.
  bool whole_context = false;  // No other press may have evicted before it.
  bool question = false;       // The question must be compressed together with the context.
  TokenFloor floor{};

  void add(const Inputs& other);
};

// How a press evicts during its own prefill. The first tokens are prefilled and selected from, and
// the rest of the context reaches the decode policy in chunks.
struct ChunkedPrefill {
  int64_t first_tokens = 0;
  int64_t chunk = 1;
};

// What is known of a press's decode policy before any context is seen.
struct PolicyInfo {
  bool renumbers_positions = false;  // So a sequence may run past the model's context limit.
  bool needs_even_heads = false;
  // The policy is all that the press does, so it can follow another press's prefill.
  bool is_whole_press = false;
  bool ends_with_context = false;  // It serves a chunked prefill, and evicts nothing after that.
};

// What a press is made of. Wrappers decide from this what they can wrap, and the engine how a cell
// must run. A press inherits the parts of the presses inside it.
struct Parts {
  Inputs reads{};
  bool takes_budget = true;  // If not, it sets its own ratio and is one cell.
  // The scorer whose ranking is all that the press needs of a layer. This one is not inherited.
  const Scorer* scorer = nullptr;
  bool uneven_heads = false;  // The heads of a layer may keep different counts.
  bool protects = false;      // The context's protected tokens stay, whatever the press chooses.
  // A selection across layers. It revises the layers' selections once all have been made.
  std::function<void(std::span<Selection>, const Budget&)> reconcile{};
  std::function<ChunkedPrefill(const model::Manifest&, int64_t context_tokens, const Budget&)>
      chunked_prefill{};
  std::optional<PolicyInfo> policy{};
  bool reader = false;  // Its budget limits what a query reads, and not what is kept.
  bool bias = false;    // An edit stores a bias with each entry.
  std::optional<int64_t> store_bits{};  // The bits of a number, if a store quantises the entries.
  double key_channels = 1;              // The least share of a key's channels that is stored.
  // The store, if any, that a layer's entries go through before the prefill's own queries read
  // them.
  std::function<std::optional<cache::Store>(const LayerPlace&, int64_t head_dim)> prefill_store{};
  // It evicts nothing, and stores factors that cost the bytes of its budget's entries.
  bool low_rank = false;

  // Whether it changes what the prefill computes, so that it cannot share one.
  [[nodiscard]] bool needs_own_prefill() const { return chunked_prefill || prefill_store; }
  void inherit(const Parts& inner);
};

}  // namespace kvbench::presses
