#include "presses/user/script_eviction.h"

#include "base/hash.h"
#include "presses/core/attention_weights.h"

namespace kvbench::presses {

ScriptEviction::ScriptEviction(const ScriptMethod& method, const LayerView& context,
                               const Budget& budget, std::vector<int64_t> state_shape,
                               uint64_t seed)
    : method_(&method),
      spec_(context.place().spec),
      layer_(context.place().index),
      layers_(context.place().layers),
      capacity_(budget.capacity(context.tokens())),
      ratio_(budget.evicted_share(context.tokens())),
      state_shape_(std::move(state_shape)),
      seed_(seed) {}

DecodePolicy::Needs ScriptEviction::needs() const {
  return {.weights = method_->takes("evict", "weights")};
}

void ScriptEviction::decide(cache::RaggedCache& cache, const Pass& pass, int64_t first_head,
                            int64_t heads, const Tensor& kept) const {
  const auto gathered = [&](const Tensor& by_slot) {
    std::vector<Tensor> parts;
    for (int64_t head = first_head; head < first_head + heads; ++head) {
      parts.push_back(cache.of_head(by_slot, head));
    }
    return at::stack(parts);
  };
  const auto by_group = [&](const Tensor& rows) {
    return rows.unflatten(1, {cache.head_count(), -1}).movedim(0, 2).narrow(0, first_head, heads);
  };
  const std::vector<int64_t> shape{heads, cache.heads()[first_head].length};
  std::vector<int64_t> state_shape = shape;
  state_shape.insert(state_shape.end(), state_shape_.begin(), state_shape_.end());
  const int64_t end = pass.last_position() + 1;

  const auto tensor = [&](const std::string& name) {
    if (name == "keys") return gathered(cache.read().keys);
    if (name == "values") return gathered(cache.read().values);
    if (name == "positions") return gathered(cache.positions());
    if (name == "state") return gathered(cache.state()).view(state_shape);
    if (name == "weights") return gathered(pass.weights).transpose(1, 2);
    if (name == "queries") return by_group(pass.queries);
    if (name == "raw_queries") return by_group(pass.raw_queries);
    if (name == "hidden") return pass.hidden;
    if (name == "sink_logits") {
      const int64_t group = pass.queries.size(1) / cache.head_count();
      return sink_logits_of(*spec_, first_head, heads, group, kept.device());
    }
    return at::arange(end - pass.entries.count, end, at::device(kept.device()));
  };
  const auto value = [&](const std::string& name) {
    return name == "ratio" ? Json(ratio_) : Json(capacity_);
  };
  const std::vector<Tensor> results =
      method_->call({.part = "evict",
                     .layer = layer_,
                     .layers = layers_,
                     .shape = shape,
                     .seed = Hasher().add(seed_).add(end).add(first_head).value(),
                     .inputs = {kept.device(), tensor, value}});
  if (results.size() > 1 && results[1].sizes() != at::IntArrayRef(state_shape)) {
    throw method_->in_result("evict", "the state must keep the shape that evict got it in");
  }
  for (int64_t head = 0; head < heads; ++head) {
    cache.of_head(kept, first_head + head).copy_(results[0][head]);
    if (results.size() == 1) continue;
    cache.of_head(cache.state(), first_head + head).copy_(results[1][head].view({shape[1], -1}));
  }
}

void ScriptEviction::update(cache::RaggedCache& cache, const Pass& pass) {
  const Tensor kept = cache.positions().new_zeros({cache.slots()}, at::kBool);
  const int64_t heads = cache.head_count();
  int64_t entries = 0;
  for (const kernels::HeadSpan& head : cache.heads()) entries += head.length;
  const int64_t together = entries == heads * cache.longest_head() ? heads : 1;
  for (int64_t head = 0; head < heads; head += together) decide(cache, pass, head, together, kept);
  // retain() leaves the entries in order of position, which scripts rely on.
  if (kept.sum().item<int64_t>() < entries) cache.retain(kept);
}

}  // namespace kvbench::presses
