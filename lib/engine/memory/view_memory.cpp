#include "engine/memory/view_memory.h"

namespace kvbench::engine {

ViewMemory::ViewMemory(const model::LayerSpec& spec, Context context, cache::RaggedCache tail,
                       int64_t planned_tokens)
    : LayerMemory(spec, std::move(tail)),
      context_(std::move(context)),
      context_bytes_(context_.mask.defined()
                         ? context_.entries->bytes_for(context_.kept.visible_entries())
                         : context_.entries->bytes()),
      tail_start_(context_.kept.tokens()) {
  own_.limit_growth(planned_tokens);
}

void ViewMemory::admit(const presses::Pass& pass) {
  LayerMemory::admit(pass);
  tail_bytes_ = LayerMemory::bytes();
}

void ViewMemory::attend(presses::Pass& pass, BatchAttention& attention) const {
  const cache::NewEntries& rows = pass.entries;
  attention.read_context(*context_.entries, {rows.first_row, rows.count, context_.mask});
  kernels::AttentionCall tail{.cache = own_.read(),
                              .ranges = {{rows.first_row, rows.count}},
                              .order = kernels::KeyOrder::kLatest,
                              .spare = rows.step.defined() ? own_.room() : 0,
                              .step = rows.step};
  // A CUDA graph must cover the slots that its later steps will fill.
  for (kernels::HeadSpan& head : tail.cache.heads) head.length += tail.spare;
  attention.read_own(std::move(tail));
}

void ViewMemory::expire(int64_t next_position) {
  const int64_t limit = spec_->expired_before(next_position);
  // Only a full tail is cut, since it is about to be copied anyway and no CUDA graph refers to it.
  if (limit <= tail_start_ || own_.room() > 0) return;
  own_.retain(own_.positions().ge(limit));
  tail_start_ = limit;
  tail_bytes_ = LayerMemory::bytes();
}

Tensor ViewMemory::held(int64_t limit) const {
  const KeptLayer& kept = context_.kept;
  Tensor flags = own_.held(limit);
  flags.slice(1, 0, kept.tokens()).copy_(kept.flags());
  flags.slice(1, kept.tokens(), tail_start_).fill_(true);
  return flags;
}

Tally ViewMemory::step_read_bytes(int64_t position) const {
  const int64_t first = spec_->expired_before(position);
  const KeptLayer& kept = context_.kept;
  const int64_t of_context = kept.entries_from(first);
  const int64_t of_tail = own_.head_count() * (position + 1 - std::max(first, kept.tokens()));
  return {static_cast<double>(of_context) * context_.entries->read_bytes_per_entry() +
          static_cast<double>(of_tail) * own_.read_bytes_per_entry()};
}

int64_t ViewMemory::entries() const {
  const int64_t expired = own_.head_count() * (tail_start_ - context_.kept.tokens());
  return context_.kept.entries() + expired + LayerMemory::entries();
}

}  // namespace kvbench::engine
