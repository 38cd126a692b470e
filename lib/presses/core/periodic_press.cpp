#include "presses/core/periodic_press.h"

#include <deque>

#include "presses/core/allocator.h"

namespace kvbench {
namespace {

const Scorer* scorer_of(const Press& press) {
  if (const auto* allocator = dynamic_cast<const Allocator*>(&press)) return allocator->press.get();
  return dynamic_cast<const Scorer*>(&press);
}

// Entries are only appended and retained, so they stay in order of position.
class PeriodicEviction : public DecodePolicy {
 public:
  PeriodicEviction(const PeriodicPress& press, const Budget& budget, const LayerPlace& place)
      : press_(press), budget_(budget), place_(place) {}

  void update(RaggedCache& cache, const Pass& pass) override {
    if (scorer_of(*press_.base_press)->reads_queries()) {
      // Copies, since a pass's tensors are views of its whole batch.
      queries_.push_back(at::stack({pass.queries, pass.raw_queries.to(at::kFloat)}));
    }
    const int64_t target = press_.target(budget_, place_.context_tokens, pass.last_position() + 1);
    if (++passes_ >= press_.compression_interval || pass.entries.count >= target) {
      if (cache.longest_head() > target) evict(cache, pass, target);
      passes_ = 0;
      queries_.clear();
    }
    if (std::ssize(queries_) > press_.hidden_states_buffer_size) queries_.pop_front();
  }

  [[nodiscard]] int64_t bytes() const override {
    int64_t total = 0;
    for (const Tensor& queries : queries_) total += allocated_bytes(queries);
    return total;
  }

  [[nodiscard]] std::vector<std::string> warnings() const override { return warnings_; }

 private:
  // A view of `count` equally long heads from `first` on.
  [[nodiscard]] LayerView view(const KeyValues& entries, const Tensor& queries, const Pass& pass,
                               int64_t first, int64_t count) const {
    const auto heads_of = [&](const Tensor& by_slot) {
      std::vector<Tensor> heads;
      for (const HeadSpan& head : std::span(entries.heads).subspan(first, count)) {
        heads.push_back(by_slot.narrow(0, head.start, head.length));
      }
      return at::stack(heads);
    };
    LayerTensors tensors{.keys = heads_of(entries.keys),
                         .values = heads_of(entries.values),
                         .positions = heads_of(entries.positions),
                         .next_position = pass.last_position() + 1,
                         .observing = pass.entries.count};
    if (queries.defined()) {
      const int64_t group = queries.size(2) / std::ssize(entries.heads);
      tensors.queries = queries[0].narrow(1, first * group, count * group).contiguous();
      tensors.raw_queries = queries[1].narrow(1, first * group, count * group);
    }
    LayerPlace place = place_;
    place.seed += first;  // heads that are scored apart must not draw alike
    return {place, tensors};
  }

  [[nodiscard]] LayerView view(const RaggedCache& cache, const Pass& pass) const {
    const KeyValues entries = cache.read();
    const Tensor queries =
        queries_.empty() ? Tensor() : at::cat(std::vector(queries_.begin(), queries_.end()), 1);
    if (std::ranges::count(entries.heads, cache.longest_head(), &HeadSpan::length) ==
        cache.head_count()) {
      return view(entries, queries, pass, 0, cache.head_count());
    }
    std::vector<LayerView> heads;
    heads.reserve(cache.head_count());
    for (int64_t head = 0; head < cache.head_count(); ++head) {
      heads.push_back(view(entries, queries, pass, head, 1));
    }
    return LayerView(std::move(heads));
  }

  void evict(RaggedCache& cache, const Pass& pass, int64_t target) {
    LayerView layer = view(cache, pass);
    const Selection selection = press_.base_press->select(layer, {.tokens = target});
    if (warnings_.empty()) warnings_ = selection.warnings;
    const Tensor& kept = selection.kept;
    const Tensor by_slot = kept.new_zeros({cache.slots()});
    for (int64_t head = 0; head < cache.head_count(); ++head) {
      cache.of_head(by_slot, head).copy_(kept[head].slice(0, 0, cache.heads()[head].length));
    }
    cache.retain(by_slot);
  }

  const PeriodicPress& press_;
  Budget budget_;
  LayerPlace place_;
  int64_t passes_ = 0;
  std::vector<std::string> warnings_;
  std::deque<Tensor> queries_;  // each [after RoPE and before, tokens, query heads, head_dim]
};

}  // namespace

void PeriodicPress::declare(PressParams& params) {
  params.add_press("base_press", base_press, "A press that gives scores, or adakv over one.");
  params.add("compression_interval", compression_interval, at_least(1),
             "Passes between evictions. The question is one pass.");
  params.add("hidden_states_buffer_size", hidden_states_buffer_size, at_least(0),
             "Earlier passes whose queries the scorer sees.");
}

void PeriodicPress::validate() const {
  if (scorer_of(*base_press) != nullptr) return;
  throw InputError("base_press must give scores, or be adakv over a press that does; got {}",
                   base_press->name());
}

Selection PeriodicPress::select(LayerView& layer, const Budget& budget) const {
  Selection selection = keep_all(layer);
  selection.policy = [this, budget, place = layer.place()] {
    return std::make_unique<PeriodicEviction>(*this, budget, place);
  };
  return selection;
}

}  // namespace kvbench
