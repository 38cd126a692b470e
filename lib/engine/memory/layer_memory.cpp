#include "engine/memory/layer_memory.h"

#include "engine/memory/decoded_memory.h"
#include "engine/memory/protected_memory.h"
#include "engine/memory/reader_memory.h"
#include "engine/memory/view_memory.h"

namespace kvbench::engine {
namespace {

// A copy of the entries that `wanted` marks, as the selection's edits leave them.
cache::RaggedCache edited_copy(const PressedLayer& layer, const Tensor& wanted) {
  const cache::RaggedCache& full = *layer.full;
  const presses::Selection& selection = layer.selection;
  if (selection.edits.empty()) return full.compacted(wanted, selection.state);
  const kernels::KeyValues stored = full.read();
  const Tensor positions = full.by_head(stored.positions);
  presses::Entries entries{full.by_head(stored.keys), full.by_head(stored.values), positions};
  const Tensor kept = layer.kept.flags().to(positions.device());
  for (const presses::Edit& edit : selection.edits) edit(entries, kept);
  kernels::KeyValues edited = kernels::KeyValues::dense(entries.keys, entries.values, positions);
  if (entries.bias.defined()) edited.bias = entries.bias.contiguous().flatten();
  cache::RaggedCache copy = cache::RaggedCache(edited).compacted(wanted, selection.state);
  if (!selection.needs_own_entries()) copy.recode(entries.read_only_store);
  return copy;
}

std::unique_ptr<LayerMemory> protected_memory(const PressedLayer& layer, int64_t planned_tokens) {
  const Tensor kept = layer.kept.flags();
  const Tensor others = kept.index_fill(1, to_tensor(layer.protected_positions).to(at::kLong), 0);
  cache::RaggedCache apart = edited_copy(layer, kept.logical_xor(others));
  apart.set_state({});
  if (layer.selection.store) apart.recode(*layer.selection.store);
  return std::make_unique<ProtectedMemory>(layer, std::move(apart), edited_copy(layer, others),
                                           planned_tokens);
}

// Whether the layer is on a GPU, and does nothing after the prefill but code its entries.
bool can_be_held_decoded(const PressedLayer& layer) {
  const presses::Selection& selection = layer.selection;
  return !layer.full->positions().is_cpu() && layer.spec.sliding_window == 0 && !selection.policy &&
         !selection.reader && !selection.renumbering &&
         std::ssize(layer.kept.counts()) == layer.full->head_count();
}

// A memory made from the arguments, through which the selection's reader reads if there is one.
// `context` has the entries that the memory reads besides its own, and may be null.
template <typename Memory, typename... Arguments>
std::unique_ptr<LayerMemory> with_reader(const PressedLayer& layer,
                                         const cache::RaggedCache* context,
                                         Arguments&&... arguments) {
  const auto& reader = layer.selection.reader;
  if (!reader) return std::make_unique<Memory>(std::forward<Arguments>(arguments)...);
  return std::make_unique<ReaderMemory<Memory>>(
      SparseAttention(*reader, layer.spec, context, layer.kept.tokens()),
      std::forward<Arguments>(arguments)...);
}

}  // namespace

void BatchAttention::read_context(const cache::RaggedCache& context, kernels::QueryRange range) {
  const auto index = std::ranges::find(contexts_, &context) - contexts_.begin();
  if (index == std::ssize(contexts_)) {
    contexts_.push_back(&context);
    context_calls_.push_back({.cache = context.read(), .order = kernels::KeyOrder::kEarlier});
  }
  context_calls_[index].ranges.push_back(std::move(range));
}

kernels::Attention BatchAttention::run() const {
  kernels::Attention attention(queries_);
  kernels::attend(queries_, context_calls_, attention);
  kernels::attend(queries_, own_calls_, attention);
  for (const auto& work : apart_) work(attention);
  return attention;
}

int64_t LayerMemory::entries() const {
  int64_t count = 0;
  for (const kernels::HeadSpan& head : own_.heads()) count += head.length;
  return count;
}

void hold_vote(std::span<const std::unique_ptr<LayerMemory>> layers) {
  std::vector<std::pair<LayerMemory*, at::Device>> voters;
  Tensor sum;
  for (const auto& layer : layers) {
    const Tensor vote = layer->vote();
    if (!vote.defined()) continue;
    voters.emplace_back(layer.get(), vote.device());
    sum = sum.defined() ? sum.add(vote.to(sum.device())) : vote;
  }
  for (const auto& [layer, device] : voters) {
    layer->follow_vote(sum.div(std::ssize(voters)).to(device));
  }
}

std::unique_ptr<LayerMemory> make_memory(const PressedLayer& layer, bool compacts,
                                         int64_t planned_tokens) {
  const KeptLayer& kept = layer.kept;
  if (layer.selection.policy && !layer.protected_positions.empty()) {
    return protected_memory(layer, planned_tokens);
  }
  if (layer.selection.needs_own_entries()) {
    auto memory =
        with_reader<OwnMemory>(layer, nullptr, layer.spec, edited_copy(layer, kept.flags()),
                               layer.selection, planned_tokens);
    if (compacts || !can_be_held_decoded(layer)) return memory;
    std::optional<cache::Ledger> ledger = cache::Ledger::of(memory->own());
    if (!ledger) return memory;
    return std::make_unique<DecodedMemory>(layer, memory->own(), std::move(*ledger),
                                           planned_tokens);
  }
  const bool is_copy = !layer.selection.edits.empty() || kept.mask().defined();
  ViewMemory::Context context{
      .entries = layer.full, .kept = kept, .mask = kept.mask(), .is_copy = is_copy};
  if (!layer.selection.edits.empty() || (is_copy && compacts)) {
    context.entries =
        std::make_shared<cache::RaggedCache>(edited_copy(layer, kept.visible_flags()));
    context.mask.reset();
  }
  const cache::RaggedCache* const entries = context.entries.get();
  return with_reader<ViewMemory>(layer, entries, layer.spec, std::move(context),
                                 layer.full->without_entries(), planned_tokens);
}

}  // namespace kvbench::engine
