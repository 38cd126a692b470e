#include "presses/decode/periodic_press.h"

#include "presses/decode/recent_passes.h"

namespace kvbench::presses {
namespace {

class PeriodicEviction : public CopiedPolicy<PeriodicEviction> {
 public:
  PeriodicEviction(const PeriodicPress& press, const Budget& budget, RecentPasses recent)
      : press_(press), budget_(budget), recent_(std::move(recent)) {}

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    recent_.add(pass);
    target_ = press_.target(budget_, recent_.place().context_tokens, pass.last_position() + 1);
    if (recent_.count() >= press_.compression_interval || pass.entries.count >= target_) cut(cache);
    recent_.keep_last(press_.hidden_states_buffer_size);
  }

  void cut(cache::RaggedCache& cache) override {
    if (recent_.count() > 0 && cache.longest_head() > target_) evict(cache);
    recent_.clear();
  }

  [[nodiscard]] int64_t bytes() const override { return recent_.bytes(); }
  [[nodiscard]] std::vector<std::string> warnings() const override { return warnings_; }

 private:
  void evict(cache::RaggedCache& cache) {
    LayerView layer = recent_.view(cache);
    const Selection selection = press_.base_press->select(layer, {.tokens = target_});
    if (warnings_.empty()) warnings_ = selection.warnings;
    cache.retain(flags_by_slot(cache, selection.kept));
  }

  const PeriodicPress& press_;
  Budget budget_;
  RecentPasses recent_;
  int64_t target_ = 0;  // after the last pass
  std::vector<std::string> warnings_;
};

}  // namespace

void PeriodicPress::declare(PressParams& params) {
  params.add_press("base_press", base_press, "A press that gives scores, or adakv over one.");
  params.add("compression_interval", compression_interval, at_least(1),
             "The number of passes between two evictions. The question is one pass, and so is each "
             "generated token.");
  params.add("hidden_states_buffer_size", hidden_states_buffer_size, at_least(0),
             "The most earlier passes whose queries the scorer sees.");
}

void require_cache_scorer(std::string_view parameter, const Press& press) {
  const Scorer* scorer = press.parts().scorer;
  if (scorer == nullptr) {
    throw InputError("{} must give scores, or be adakv over a press that does; got {}", parameter,
                     press.name());
  }
  if (scorer->parts().reads.every_row) {
    throw InputError("{} needs the query or hidden state of every entry, and a cache keeps neither",
                     scorer->spec());
  }
}

void PeriodicPress::validate() const { require_cache_scorer("base_press", *base_press); }

Selection PeriodicPress::select(LayerView& layer, const Budget& budget) const {
  Selection selection = keep_all(layer);
  selection.policy =
      std::make_shared<PeriodicEviction>(*this, budget, RecentPasses(scorer(), layer));
  return selection;
}

void FixedSizePress::declare(PressParams& params) {
  PeriodicPress::declare(params);
  params.add("target_size", target_size, at_least(1),
             "The entries that each head keeps. By default this is the cell's budget. If it is "
             "given, the press takes no budget.");
}

void FixedSizePress::check(const model::Manifest& model, const Budget& budget) const {
  Press::check(model, target_size ? Budget{.tokens = target_size} : budget);
}

void FixedSizePress::describe(Parts& parts) const {
  PeriodicPress::describe(parts);
  parts.takes_budget = !target_size;
}

int64_t FixedSizePress::target(const Budget& budget, int64_t context_tokens,
                               int64_t /*seen*/) const {
  return target_size.value_or(budget.capacity(context_tokens));
}

}  // namespace kvbench::presses
