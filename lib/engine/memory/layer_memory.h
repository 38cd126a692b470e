#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/memory/kept_set.h"
#include "engine/memory/tally.h"
#include "presses/core/selection.h"

namespace kvbench::engine {

// Gathers what the sequences of a batch read in one layer, so that all of it takes two launches.
class BatchAttention {
 public:
  explicit BatchAttention(const kernels::Queries& queries) : queries_(queries) {}

  [[nodiscard]] const kernels::Queries& queries() const { return queries_; }
  // Sequences that read the same context are served together, so its keys are loaded once.
  void read_context(const cache::RaggedCache& context, kernels::QueryRange range);
  void read_own(kernels::AttentionCall call) { own_calls_.push_back(std::move(call)); }
  // For a sequence that launches kernels of its own, and merges their results into its rows.
  void read_apart(std::function<void(kernels::Attention&)> work) {
    apart_.push_back(std::move(work));
  }
  [[nodiscard]] kernels::Attention run() const;

 private:
  const kernels::Queries& queries_;
  std::vector<const cache::RaggedCache*> contexts_;
  std::vector<kernels::AttentionCall> context_calls_;
  std::vector<kernels::AttentionCall> own_calls_;
  std::vector<std::function<void(kernels::Attention&)>> apart_;
};

// Lets the sequences of a batch code and restore their new entries together, in one layer.
struct BatchRounding {
  // The keys and the values of the whole batch, as they come back from each format.
  std::array<std::map<std::string, Tensor>, 2> rows;
  kernels::RowMoves moves;
};

// What one layer of one sequence remembers. A pass goes through admit, attend, update and round.
class LayerMemory {
 public:
  LayerMemory(const model::LayerSpec& spec, cache::RaggedCache own)
      : spec_(&spec), own_(std::move(own)) {}
  virtual ~LayerMemory() = default;

  // A memory that goes on independently. It shares the entries that neither can change.
  [[nodiscard]] virtual std::unique_ptr<LayerMemory> fork() const = 0;

  // On a GPU, this may allocate for a pass of `count` tokens, before any sequence admits it.
  virtual void prepare(int64_t /*count*/, cache::Clearing& /*clearing*/) {}
  // Stores the pass's entries.
  virtual void admit(const presses::Pass& pass) { own_.append(pass.entries); }
  // Says what the pass's queries read. If a policy needs weights, Pass::weights will receive them.
  virtual void attend(presses::Pass& pass, BatchAttention& attention) const = 0;
  // Evicts, once attention has run.
  virtual void update(const presses::Pass& /*pass*/) {}
  // Replaces the pass's entries by what a store would make of them, once the moves have run.
  virtual void round(const presses::Pass& /*pass*/, BatchRounding& /*rounding*/) {}
  // See DecodePolicy::vote and hold_vote.
  [[nodiscard]] virtual Tensor vote() const { return {}; }
  virtual void follow_vote(const Tensor& /*mean*/) {}
  // Evicts down to the budget, between two turns.
  virtual void cut() {}
  // Frees what has left the sliding window, between two passes.
  virtual void expire(int64_t /*next_position*/) {}

  // How many steps would only append, into slots that exist. A CUDA graph can run those.
  [[nodiscard]] virtual int64_t capturable_steps() const { return 0; }
  // Counts the entry that such a graph has appended.
  virtual void count_captured_step() { own_.extend(); }

  // bool [heads, limit] on the CPU: which positions below `limit` no press has evicted.
  [[nodiscard]] virtual Tensor held(int64_t limit) const { return own_.held(limit); }
  // The number of those, over all positions and heads.
  [[nodiscard]] virtual int64_t entries() const;
  // What the layer would hold if its cell ran alone: now, and at most during the last pass.
  [[nodiscard]] virtual int64_t bytes() const { return own_.slots() > 0 ? own_.bytes() : 0; }
  [[nodiscard]] virtual int64_t pass_bytes() const { return bytes(); }
  // The bytes that the last pass read, if it was a step whose token has that position. Only what is
  // inside the sliding window counts. This holds for a CUDA graph's step too.
  [[nodiscard]] virtual Tally step_read_bytes(int64_t position) const = 0;
  // False if, alone, it would use the prefill's tensors as they are.
  [[nodiscard]] virtual bool is_copy() const { return true; }

  [[nodiscard]] virtual presses::DecodePolicy::Needs needs() const { return {}; }
  // Whether it looks at a pass's queries or hidden states.
  [[nodiscard]] virtual bool watches_passes() const { return false; }
  // Adds the metrics and warnings of its policy.
  virtual void report(Outcome& /*outcome*/) const {}

  [[nodiscard]] const model::LayerSpec& spec() const { return *spec_; }
  // The entries that no other sequence reads.
  [[nodiscard]] const cache::RaggedCache& own() const { return own_; }

 protected:
  LayerMemory(const LayerMemory& other) : spec_(other.spec_), own_(other.own_.clone()) {}

  const model::LayerSpec* spec_;
  cache::RaggedCache own_;
};

// Lets a sequence's layers evict together. Call this once a pass has been through all of them.
void hold_vote(std::span<const std::unique_ptr<LayerMemory>> layers);

// A layer as its prefill and its press leave it.
struct PressedLayer {
  std::shared_ptr<const cache::RaggedCache> full;
  const presses::Selection& selection;
  const KeptLayer& kept;
  const model::LayerSpec& spec;
  std::span<const int32_t> protected_positions{};  // Every head keeps these.
};

// The memory of a sequence to which at most `planned_tokens` will be added. If it `compacts`, it
// copies what it keeps, so that the full cache can be freed. If not, it copies only where it must.
std::unique_ptr<LayerMemory> make_memory(const PressedLayer& layer, bool compacts,
                                         int64_t planned_tokens);

}  // namespace kvbench::engine
