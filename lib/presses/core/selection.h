#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "presses/core/decode_policy.h"
#include "presses/core/layer_view.h"

namespace kvbench::presses {

// A layer's entries on their way into a cell's own cache.
struct Entries {
  Tensor keys;       // [heads, tokens, head_dim], in the cache's type
  Tensor values;     // the same
  Tensor positions;  // int32 [heads, tokens]: the position that RoPE has turned each key to
  // Holds these keys exactly and in fewer bytes, if no entry is added to them later. An edit that
  // changes the keys must clear it.
  cache::Store read_only_store{};
  Tensor bias{};  // float32 [heads, tokens], if every later query adds one to each entry's logit
};

// Changes the entries that bool [heads, tokens] marks as kept. Other cells read the same tensors,
// so an edit replaces a tensor and never writes to one. It runs just before the cell is decoded, so
// that cells which are waiting hold no copy.
using Edit = std::function<void(Entries&, const Tensor& kept)>;

class Reader;  // see reader.h

// Lets a decode policy give its entries other positions at each pass than those they arrived at.
class Renumbering {
 public:
  virtual ~Renumbering() = default;

  // The keys to store for a pass, shaped like NewEntries::keys.
  [[nodiscard]] virtual Tensor keys_to_store(const Pass& pass) const = 0;
  // It may also write to the pass's queries.
  [[nodiscard]] virtual kernels::KeyValues read(const cache::RaggedCache& cache,
                                                const Pass& pass) const = 0;
};

// What a press decides for one layer: the entries to keep, and the parts that act on them.
struct Selection {
  // bool [heads, tokens]. With a multiple of the model's KV heads, each head is held in copies.
  Tensor kept;
  Tensor ranks{};      // [heads, tokens], if the press orders the entries; 0 is a head's best
  int64_t pinned = 0;  // how many of the best ranks the press wants to keep at any budget
  std::shared_ptr<const Scorer> scorer{};        // if its scores alone order each head's entries
  std::shared_ptr<const DecodePolicy> policy{};  // each sequence gets a clone of it
  Tensor state{};  // float32 [heads, tokens, width]: the policy's first state for each entry
  std::vector<Edit> edits{};
  std::optional<cache::Store> store{};
  std::shared_ptr<const Renumbering> renumbering{};
  // Each sequence gets a clone of it. Its layer keeps every entry, and has no edit or policy.
  std::shared_ptr<const Reader> reader{};
  Tensor scores{};    // [heads, tokens], by which Parts::reconcile compares the layers
  uint64_t seed = 0;  // for the random draws of Parts::reconcile
  Metrics metrics{};
  std::vector<std::string> warnings{};

  // Whether a sequence must own these entries, because it will change them.
  [[nodiscard]] bool needs_own_entries() const { return policy || store; }
  // Whether a sequence needs a copy of the kept entries even if it shares the prefill.
  [[nodiscard]] bool copies_entries() const { return needs_own_entries() || !edits.empty(); }
  // Whether the kept set alone tells what the sequence will attend to.
  [[nodiscard]] bool only_evicts() const { return !copies_entries() && !reader; }
};

inline Selection keep_all(const LayerView& layer) { return {.kept = layer.all_tokens()}; }

}  // namespace kvbench::presses
