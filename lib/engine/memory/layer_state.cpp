#include "engine/memory/layer_state.h"

#include "engine/prefill/compression.h"
#include "model/rope.h"

namespace kvbench::engine {
namespace {

cache::RaggedCache without_entries(const cache::RaggedCache& like) {
  const kernels::KeyValues entries = like.read();
  const auto none = [](const Tensor& rows) { return at::empty_like(rows.slice(0, 0, 0)); };
  return cache::RaggedCache({none(entries.keys), none(entries.values), none(entries.positions),
                             std::vector<kernels::HeadSpan>(entries.heads.size())});
}

// A copy of the entries that `wanted` marks, as the selection's edits leave them.
cache::RaggedCache copy_of(const cache::RaggedCache& full, const presses::Selection& selection,
                           const Tensor& wanted, Holding holding) {
  if (selection.edits.empty() || holding == Holding::kShadow) {
    return full.compacted(wanted, selection.state);
  }
  const kernels::KeyValues stored = full.read();
  const Tensor positions = full.by_head(stored.positions);
  presses::Entries entries{full.by_head(stored.keys), full.by_head(stored.values), positions};
  const Tensor kept = selection.kept.to(positions.device());
  for (const presses::Edit& edit : selection.edits) edit(entries, kept);
  cache::RaggedCache copy =
      cache::RaggedCache(kernels::KeyValues::dense(entries.keys, entries.values, positions))
          .compacted(wanted, selection.state);
  // Later keys are whole, so they cannot share a buffer with narrow ones. A sliding window may
  // leave the heads uneven.
  const bool is_even = copy.slots() == copy.head_count() * copy.longest_head();
  if (entries.key_channels.defined() && !needs_own_entries(selection) && is_even) {
    copy.narrow_keys(entries.key_channels);
  }
  return copy;
}

}  // namespace

LayerState::LayerState(std::shared_ptr<const cache::RaggedCache> full,
                       const presses::Selection& selection, const model::LayerSpec& spec,
                       Holding holding, int64_t planned_tokens)
    : spec_(&spec),
      own_(needs_own_entries(selection) ? copy_of(*full, selection, selection.kept, holding)
                                        : without_entries(*full)),
      source_bytes_(full->bytes()) {
  if (!needs_own_entries(selection)) {
    own_.limit_growth(planned_tokens);
    read_context(std::move(full), selection, holding);
    return;
  }
  if (selection.policy) {
    policy_ = selection.policy();
    policy_->start(own_, planned_tokens);
    needs_ = policy_->needs();
  }
  if (holding == Holding::kShadow) {
    needs_.renumbering = false;
    return;
  }
  if (needs_.renumbering) {
    const Tensor keys = own_.read().keys.unsqueeze(1);
    keys.copy_(
        model::Rotation(spec.rope.at_length(full->longest_head()), own_.positions()).undo(keys));
  }
  if (selection.storage) own_.quantize(*selection.storage);
}

void LayerState::read_context(std::shared_ptr<const cache::RaggedCache> full,
                              const presses::Selection& selection, Holding holding) {
  const Tensor& kept = selection.kept;
  context_entries_ = kept.count_nonzero().item<int64_t>();
  context_tokens_ = tail_start_ = kept.size(1);
  Tensor visible = kept;
  int64_t visible_entries = context_entries_;
  if (spec_->sliding_window > 0) {
    visible = kept.clone();
    visible.slice(1, 0, spec_->expired_before(kept.size(1))).fill_(false);
    visible_entries = visible.count_nonzero().item<int64_t>();
  }
  const bool is_edited = !selection.edits.empty() && holding != Holding::kShadow;
  is_copy_ = is_edited || visible_entries < full->slots();
  if (is_copy_) kept_ = kept.cpu();
  if (is_edited || (is_copy_ && holding == Holding::kCompacted)) {
    context_ = std::make_shared<cache::RaggedCache>(copy_of(*full, selection, visible, holding));
  } else {
    context_ = std::move(full);
    if (is_copy_) visible_ = kernels::make_view(visible.cpu(), context_->positions().device());
  }
  context_bytes_ = visible_.defined() ? context_->bytes_for(visible_entries) : context_->bytes();
}

void LayerState::expire(int64_t next_position) {
  const int64_t limit = spec_->expired_before(next_position);
  // Only a full tail is cut. It is about to be copied anyway, and no recorded step can follow.
  if (!context_ || limit <= tail_start_ || own_.room() > 0) return;
  own_.retain(own_.positions().ge(limit));
  tail_start_ = limit;
}

void LayerState::admit(const presses::Pass& pass, const Tensor& raw_keys) {
  if (!policy_) {
    own_.append(pass.entries);
  } else if (needs_.renumbering) {
    presses::Pass unrotated = pass;
    unrotated.entries.keys = raw_keys.contiguous();
    policy_->admit(own_, unrotated);
  } else {
    policy_->admit(own_, pass);
  }
  most_own_entries_ = std::max(most_own_entries_, own_.longest_head());
  pass_bytes_ = bytes();
}

kernels::KeyValues LayerState::own_entries(const presses::Pass& pass) const {
  kernels::KeyValues entries = own_.read();
  if (pass.entries.step.defined()) {
    for (kernels::HeadSpan& head : entries.heads) head.length += own_.room();
  }
  if (!needs_.renumbering) return entries;
  const Tensor ranks = entries.positions.new_zeros({own_.slots()});
  own_.by_head(ranks).copy_(presses::rank_descending(own_.by_head(entries.positions).neg()));
  entries.keys = model::Rotation(spec_->rope, ranks).apply(entries.keys.unsqueeze(1)).squeeze(1);
  const int64_t length = own_.longest_head();
  const model::Rotation newest(spec_->rope,
                               at::arange(length - pass.entries.count, length, ranks.options()));
  pass.queries.copy_(newest.apply(pass.raw_queries));
  return entries;
}

void LayerState::update(const presses::Pass& pass) {
  if (policy_) policy_->update(own_, pass);
  own_.settle();
}

Tensor LayerState::scaled_by_head(const Tensor& weights, const Tensor& factors) const {
  Tensor scaled = weights.clone();
  for (int64_t head = 0; head < heads(); ++head) own_.of_head(scaled, head).mul_(factors[head]);
  return scaled;
}

Tensor LayerState::held(int64_t limit) const {
  Tensor marks = own_.held(limit);
  marks.slice(1, context_tokens_, tail_start_).fill_(true);
  if (kept_.defined()) {
    marks.slice(1, 0, kept_.size(1)).logical_or_(kept_);
  } else if (context_) {
    marks.logical_or_(context_->held(limit));
  }
  return marks;
}

int64_t LayerState::entries() const {
  int64_t count = context_entries_ + heads() * (tail_start_ - context_tokens_);
  for (const kernels::HeadSpan& head : own_.heads()) count += head.length;
  return count;
}

int64_t LayerState::bytes() const {
  return context_bytes_ + (own_.slots() > 0 ? own_.bytes() : 0) + (policy_ ? policy_->bytes() : 0);
}

kernels::Attention attend_layer(std::span<LayerState* const> layers,
                                std::span<presses::Pass> passes, const kernels::Queries& queries) {
  std::vector<const cache::RaggedCache*> contexts;
  std::vector<kernels::AttentionJob> context_jobs;
  std::vector<kernels::AttentionJob> own_jobs;
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerState& layer = *layers[i];
    const kernels::QueryRange rows{passes[i].entries.first_row, passes[i].entries.count};
    kernels::AttentionJob& own =
        own_jobs.emplace_back(layer.own_entries(passes[i]), std::vector{rows});
    if (layer.context() != nullptr) {
      // Such a layer only appends to its own entries.
      own.order = kernels::KeyOrder::kLatest;
      own.step = passes[i].entries.step;
      own.spare = own.step.defined() ? layer.steady_room() : 0;
    } else if (rows.rows == 1) {
      own.order = kernels::KeyOrder::kEarlier;
    }
    if (layer.needs().weights) {
      own.column_sums = queries.vectors.new_zeros(
          {own.cache.keys.size(0), queries.vectors.size(1) / layer.heads()});
      passes[i].weights = own.column_sums;
    }
    if (layer.context() == nullptr) continue;
    const auto job = std::ranges::find(contexts, layer.context()) - contexts.begin();
    if (job == std::ssize(contexts)) {
      contexts.push_back(layer.context());
      context_jobs.push_back(
          {.cache = layer.context()->read(), .order = kernels::KeyOrder::kEarlier});
    }
    context_jobs[job].ranges.push_back({rows.first_row, rows.rows, layer.visible()});
  }
  kernels::Attention attention(queries);
  kernels::attend(queries, context_jobs, attention);
  kernels::attend(queries, own_jobs, attention);
  return attention;
}

}  // namespace kvbench::engine
