#include "presses/decode/recent_passes.h"

namespace kvbench::presses {

RecentPasses::RecentPasses(const Scorer& scorer, LayerPlace place, std::span<const Token> context)
    : reads_(scorer.parts().reads), place_(std::move(place)), context_(context) {}

void RecentPasses::add(const Pass& pass) {
  // These are copies, since a view would keep the tensors of the whole batch alive.
  Rows& rows = rows_.emplace_back();
  if (reads_.queries) {
    rows.queries = at::stack({pass.queries, pass.raw_queries.to(at::kFloat)});
  }
  if (reads_.hidden) rows.hidden = pass.hidden.clone();
  later_tokens_.insert(later_tokens_.end(), pass.tokens.begin(), pass.tokens.end());
  ++count_;
  last_pass_tokens_ = pass.entries.count;
  next_position_ = pass.last_position() + 1;
}

void RecentPasses::keep_last(int64_t passes) {
  while (std::ssize(rows_) > passes) rows_.pop_front();
}

void RecentPasses::clear() {
  rows_.clear();
  count_ = 0;
}

void RecentPasses::observe_all() {
  if (!reads_.queries) return;
  last_pass_tokens_ = 0;
  for (const Rows& rows : rows_) last_pass_tokens_ += rows.queries.size(1);
}

int64_t RecentPasses::bytes() const {
  int64_t total = 0;
  if (!reads_.queries && !reads_.hidden) return total;
  for (const Rows& rows : rows_) {
    total += allocated_bytes(rows.queries) + allocated_bytes(rows.hidden);
  }
  return total;
}

LayerTensors RecentPasses::rows_and_tokens() {
  const auto joined = [&](Tensor Rows::* field, int64_t dimension) {
    std::vector<Tensor> parts;
    parts.reserve(rows_.size());
    for (const Rows& rows : rows_) parts.push_back(rows.*field);
    return at::cat(parts, dimension);
  };
  all_tokens_.assign(context_.begin(), context_.end());
  all_tokens_.insert(all_tokens_.end(), later_tokens_.begin(), later_tokens_.end());
  LayerTensors tensors;
  tensors.next_position = next_position_;
  tensors.observing = last_pass_tokens_;
  tensors.token_ids = all_tokens_;
  if (rows_.empty() && (reads_.queries || reads_.hidden)) {
    throw RunError("the scorer needs the last pass, so hidden_states_buffer_size must not be 0");
  }
  if (reads_.hidden) tensors.hidden = joined(&Rows::hidden, 0);
  if (reads_.queries) {
    const Tensor queries = joined(&Rows::queries, 1);
    tensors.queries = queries[0];
    tensors.raw_queries = queries[1];
  }
  return tensors;
}

LayerView RecentPasses::view_of_head(LayerTensors tensors, int64_t head, int64_t heads) const {
  for (Tensor* queries : {&tensors.queries, &tensors.raw_queries}) {
    if (queries->defined()) *queries = queries->chunk(heads, 1)[head].contiguous();
  }
  LayerPlace place = place_;
  place.first_head = head;
  place.seed += head;  // heads that are scored apart must not draw alike
  place.output_projection = [this, head, heads] {
    return place_.output_projection().chunk(heads, 1)[head];
  };
  return {place, std::move(tensors)};
}

LayerView RecentPasses::view(const cache::RaggedCache& cache) {
  const kernels::KeyValues entries = cache.read();
  LayerTensors tensors = rows_and_tokens();
  const auto show = [&](std::span<const kernels::HeadSpan> heads) {
    const auto stacked = [&](const Tensor& by_slot) {
      std::vector<Tensor> parts;
      for (const kernels::HeadSpan& head : heads)
        parts.push_back(by_slot.narrow(0, head.start, head.length));
      return at::stack(parts);
    };
    tensors.keys = stacked(entries.keys);
    tensors.values = stacked(entries.values);
    tensors.positions = stacked(entries.positions);
    return tensors;
  };
  const int64_t count = cache.head_count();
  if (std::ranges::count(entries.heads, cache.longest_head(), &kernels::HeadSpan::length) ==
      count) {
    return {place_, show(entries.heads)};
  }
  std::vector<LayerView> heads;
  heads.reserve(count);
  for (int64_t head = 0; head < count; ++head) {
    heads.push_back(view_of_head(show({&entries.heads[head], 1}), head, count));
  }
  return LayerView(std::move(heads));
}

LayerView RecentPasses::view(const cache::NewEntries& entries) {
  const auto own = [&](const Tensor& rows) {
    return rows.narrow(0, entries.first_row, entries.count);
  };
  keep_last(1);
  LayerTensors tensors = rows_and_tokens();
  tensors.keys = own(entries.keys).transpose(0, 1).contiguous();
  tensors.values = own(entries.values).transpose(0, 1).contiguous();
  tensors.positions = own(entries.positions).repeat({entries.keys.size(1), 1});
  return {place_, std::move(tensors)};
}

Tensor flags_by_slot(const cache::RaggedCache& cache, const Tensor& by_head) {
  Tensor by_slot = by_head.new_zeros({cache.slots()});
  for (int64_t head = 0; head < cache.head_count(); ++head) {
    cache.of_head(by_slot, head).copy_(by_head[head].slice(0, 0, cache.heads()[head].length));
  }
  return by_slot;
}

}  // namespace kvbench::presses
