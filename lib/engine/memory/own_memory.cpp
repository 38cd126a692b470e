#include "engine/memory/own_memory.h"

namespace kvbench::engine {

OwnMemory::OwnMemory(const model::LayerSpec& spec, cache::RaggedCache entries,
                     const presses::Selection& selection, int64_t planned_tokens)
    : LayerMemory(spec, std::move(entries)), renumbering_(selection.renumbering) {
  if (selection.policy) {
    policy_ = selection.policy->clone();
    policy_->start(own_, planned_tokens);
    needs_ = policy_->needs();
  }
  if (selection.store) own_.recode(*selection.store);
}

OwnMemory::OwnMemory(const OwnMemory& other)
    : LayerMemory(other),
      policy_(other.policy_ ? other.policy_->clone() : nullptr),
      renumbering_(other.renumbering_),
      needs_(other.needs_),
      admitted_bytes_(other.admitted_bytes_),
      most_head_entries_(other.most_head_entries_),
      step_entries_(other.step_entries_) {}

void OwnMemory::admit(const presses::Pass& pass) {
  presses::Pass stored = pass;
  if (renumbering_) stored.entries.keys = renumbering_->keys_to_store(pass);
  if (policy_) {
    policy_->admit(own_, stored);
  } else {
    own_.append(stored.entries);
  }
  most_head_entries_ = std::max(most_head_entries_, longest_head());
  admitted_bytes_ = bytes();
  if (pass.generated) step_entries_ = count_seen(own_, pass.last_position());
}

Tally OwnMemory::count_seen(const cache::RaggedCache& entries, int64_t position) const {
  const int64_t first = spec_->expired_before(position);
  Tally count;
  for (int64_t head = 0; head < entries.head_count(); ++head) {
    if (first == 0) {
      count.on_host += static_cast<double>(entries.heads()[head].length);
    } else {
      count.add(
          {.on_device = entries.of_head(entries.positions(), head).ge(first).sum(at::kDouble)});
    }
  }
  return count;
}

void OwnMemory::attend(presses::Pass& pass, BatchAttention& attention) const {
  const cache::NewEntries& rows = pass.entries;
  kernels::AttentionCall call{
      .cache = renumbering_ ? renumbering_->read(own_, pass) : own_.read_packed(),
      .ranges = {{rows.first_row, rows.count}}};
  if (rows.count == 1) call.order = kernels::KeyOrder::kEarlier;
  if (needs_.weights) {
    const Tensor& queries = attention.queries().vectors;
    pass.weights = queries.new_zeros({own_.slots(), queries.size(1) / own_.head_count()});
    call.column_sums = pass.weights;
  }
  attention.read_own(std::move(call));
}

void OwnMemory::update(const presses::Pass& pass) {
  if (policy_) policy_->update(own_, pass);
  own_.settle();
}

void OwnMemory::follow_vote(const Tensor& mean) {
  policy_->follow_vote(own_, mean);
  own_.settle();
}

void OwnMemory::cut() {
  if (policy_) policy_->cut(own_);
  own_.settle();
}

int64_t OwnMemory::bytes() const { return LayerMemory::bytes() + (policy_ ? policy_->bytes() : 0); }

void OwnMemory::report(Outcome& outcome) const {
  if (!policy_) return;
  double& most = outcome.metrics["peak_head_entries"];
  most = std::max(most, static_cast<double>(most_head_entries_));
  for (const auto& [name, value] : policy_->metrics()) outcome.layer_metrics[name].push_back(value);
  outcome.warn(policy_->warnings());
}

}  // namespace kvbench::engine
