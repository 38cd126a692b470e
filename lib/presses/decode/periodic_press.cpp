#include "presses/decode/periodic_press.h"

#include "presses/core/allocator.h"
#include "presses/decode/recent_passes.h"

namespace kvbench::presses {
namespace {

const Scorer* scorer_of(const Press& press) {
  if (const auto* allocator = dynamic_cast<const Allocator*>(&press)) return allocator->press.get();
  return dynamic_cast<const Scorer*>(&press);
}

class PeriodicEviction : public DecodePolicy {
 public:
  PeriodicEviction(const PeriodicPress& press, const Budget& budget, RecentPasses recent)
      : press_(press), budget_(budget), recent_(std::move(recent)) {}

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    recent_.add(pass);
    const int64_t target =
        press_.target(budget_, recent_.place().context_tokens, pass.last_position() + 1);
    if (recent_.count() >= press_.compression_interval || pass.entries.count >= target) {
      if (cache.longest_head() > target) evict(cache, target);
      recent_.clear();
    }
    recent_.keep_last(press_.hidden_states_buffer_size);
  }

  [[nodiscard]] int64_t bytes() const override { return recent_.bytes(); }
  [[nodiscard]] std::vector<std::string> warnings() const override { return warnings_; }

 private:
  void evict(cache::RaggedCache& cache, int64_t target) {
    LayerView layer = recent_.view(cache);
    const Selection selection = press_.base_press->select(layer, {.tokens = target});
    if (warnings_.empty()) warnings_ = selection.warnings;
    cache.retain(flags_by_slot(cache, selection.kept));
  }

  const PeriodicPress& press_;
  Budget budget_;
  RecentPasses recent_;
  std::vector<std::string> warnings_;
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
  if (scorer_of(*base_press) == nullptr) {
    throw InputError("base_press must give scores, or be adakv over a press that does; got {}",
                     base_press->name());
  }
  if (scorer().reads_every_row()) {
    throw InputError("{} needs the query or hidden state of every entry, and a cache keeps neither",
                     scorer().spec());
  }
}

const Scorer& PeriodicPress::scorer() const { return *scorer_of(*base_press); }

Selection PeriodicPress::select(LayerView& layer, const Budget& budget) const {
  Selection selection = keep_all(layer);
  selection.policy = [this, budget, recent = RecentPasses(scorer(), layer)] {
    return std::make_unique<PeriodicEviction>(*this, budget, recent);
  };
  return selection;
}

void FixedSizePress::declare(PressParams& params) {
  PeriodicPress::declare(params);
  params.add("target_size", target_size, at_least(1),
             "Entries a head keeps. By default the cell's budget; if given, this is one cell.");
}

void FixedSizePress::check(const model::Manifest& model, const Budget& budget) const {
  Press::check(model, target_size ? Budget{.tokens = target_size} : budget);
}

PressTraits FixedSizePress::traits() const {
  return {.takes_budget = !target_size, .evicts_while_decoding = true};
}

int64_t FixedSizePress::target(const Budget& budget, int64_t context_tokens,
                               int64_t /*seen*/) const {
  return target_size.value_or(budget.capacity(context_tokens));
}

}  // namespace kvbench::presses
