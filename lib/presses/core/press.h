#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/errors.h"
#include "model/manifest.h"
#include "presses/core/budget.h"
#include "presses/core/decode_policy.h"
#include "presses/core/layer_view.h"
#include "presses/core/press_file.h"

namespace kvbench::presses {

class PressParams;

// A layer's entries on their way into a cell's own storage.
struct Entries {
  Tensor keys;       // [heads, tokens, head_dim], in the cache's type
  Tensor values;     // the same
  Tensor positions;  // int32 [heads, tokens]: where RoPE has put each key
  // If defined, int64 [heads, count]: the keys' other channels are 0, and need no storage.
  Tensor key_channels{};
};

// Changes the entries that bool [heads, tokens] marks as kept. It replaces tensors and writes to
// none, since other cells read them. It runs when a cell is about to be decoded, so that cells
// which wait hold no copy.
using Edit = std::function<void(Entries&, const Tensor& kept)>;

// What a press decides for one layer.
struct Selection {
  Tensor kept;         // bool [heads, tokens]; a multiple of the heads gives each copies of its own
  Tensor ranks{};      // [heads, tokens], if the press orders the entries: 0 is a head's best
  int64_t pinned = 0;  // the best ranks, which the press means to keep whatever the budget
  std::function<std::unique_ptr<DecodePolicy>()> policy{};
  Tensor state{};  // float32 [heads, tokens, width], handed over to the policy with the entries
  std::vector<Edit> edits{};
  std::optional<cache::StorageFormat> storage{};
  Tensor scores{};  // [heads, tokens], for Press::reconcile to compare the layers by
  Metrics metrics{};
  std::vector<std::string> warnings{};
};

inline Selection keep_all(const LayerView& layer) { return {.kept = layer.all_tokens()}; }

struct PressTraits {
  bool takes_budget = true;
  bool spans_layers = false;  // Press::reconcile has the last word
  bool evicts_while_decoding = false;
  bool renumbers_positions = false;
  bool feeds_context = false;  // see Press::feed
  bool quantizes = false;
  bool uneven_heads = false;         // the heads of a layer may keep different counts
  bool reads_question = false;       // which must then be compressed with the context
  bool needs_whole_context = false;  // so no other press may have evicted before it
  // The least that it stores of an entry: the bits of a number, and the share of a key's channels.
  int64_t least_bits = 32;
  double least_key_channels = 1;
};

// A context that evicts during its own prefill: the first tokens are prefilled and selected from,
// and the rest reach the decode policy in steps.
struct Feed {
  int64_t prefilled = 0;
  int64_t step = 1;
};

// A compression method with its parameters. It holds no budget and no state, so one object serves
// every cell and sample. Faults of a sample are thrown as RunError and become that cell's error.
class Press {
 public:
  virtual ~Press() = default;

  virtual void declare(PressParams& /*params*/) {}
  // Gives parameters that mean the same one spelling, and so the press one canonical call.
  virtual void normalize() {}
  // Throws InputError if the parameters do not fit each other.
  virtual void validate() const {}
  // Throws InputError if they do not fit the model or the budget. By default asks inner presses.
  virtual void check(const model::Manifest& model, const Budget& budget) const;
  // By default, whatever holds for some inner press.
  [[nodiscard]] virtual PressTraits traits() const;
  // What to tell the user once, before the run, about these parameters.
  [[nodiscard]] virtual std::string warning() const { return ""; }
  // Why every one of its cells is bound to fail; empty if nothing is known.
  [[nodiscard]] virtual std::string fault() const { return ""; }

  [[nodiscard]] virtual Selection select(LayerView& layer, const Budget& budget) const = 0;
  // Revises the selections once all layers have been seen.
  virtual void reconcile(std::span<Selection> /*layers*/, const Budget& /*budget*/) const {}
  // Asked only of a press that feeds its context.
  [[nodiscard]] virtual Feed feed(const model::Manifest& model, int64_t context_tokens,
                                  const Budget& budget) const;

  // The canonical call.
  [[nodiscard]] const std::string& spec() const { return spec_; }
  [[nodiscard]] std::string name() const { return spec_.substr(0, spec_.find('(')); }
  [[nodiscard]] const std::vector<const Press*>& inner_presses() const { return inner_; }
  [[nodiscard]] const std::vector<const PressFile*>& files() const { return files_; }

 private:
  friend class PressParams;

  std::string spec_;
  std::vector<const Press*> inner_;
  std::vector<const PressFile*> files_;
};

using PressPtr = std::shared_ptr<const Press>;

}  // namespace kvbench::presses
