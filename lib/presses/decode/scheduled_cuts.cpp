#include "presses/decode/scheduled_cuts.h"

#include "presses/decode/recent_passes.h"

namespace kvbench::presses {

void declare_interval(PressParams& params, int64_t& interval) {
  params.add("compression_interval", interval, between(1, 1 << 30),
             "A head is cut back to the budget once it holds this many entries more.");
}

ScheduledCuts::ScheduledCuts(const Press& press, const LayerView& context, const Budget& budget,
                             Schedule schedule)
    : press_(&press),
      place_(context.place()),
      schedule_(schedule),
      capacity_(budget.capacity(context.tokens())),
      next_position_(context.next_position()),
      prompt_{{0, next_position_}} {}

const Ranking& ScheduledCuts::ranking(LayerView& layer) const {
  return layer.ranking(*press_, std::bind_front(&ScheduledCuts::score, this),
                       {.tokens = capacity_});
}

Selection ScheduledCuts::select(LayerView& context, const std::shared_ptr<ScheduledCuts>& policy) {
  Selection selection = keep_all(context);
  selection.policy = policy;
  if (context.tokens() <= policy->capacity_) return selection;
  const Ranking& ranking = policy->ranking(context);
  selection.kept = ranking.ranks.lt(policy->capacity_);
  selection.ranks = ranking.ranks;
  if (policy->schedule_.across_layers) selection.scores = ranking.priority;
  policy->prompt_tokens_at_cut_ = policy->prompt_tokens();
  return selection;
}

void ScheduledCuts::reconcile(std::span<Selection> layers, const Budget& budget) {
  if (layers.empty() || !layers[0].scores.defined()) return;
  std::vector<Tensor> scores(layers.size());
  std::ranges::transform(layers, scores.begin(), &Selection::scores);
  const Tensor ranks = rank_descending(at::stack(scores).mean(0));
  for (Selection& layer : layers) {
    layer.ranks = ranks;
    layer.kept = ranks.lt(budget.kept(ranks.size(1)));
  }
}

void ScheduledCuts::start(cache::RaggedCache& cache, int64_t planned_tokens) {
  // The smaller of the budget and the planned length is taken first, so that no sum overflows.
  cache.limit_growth(std::min(capacity_, next_position_ + planned_tokens) + schedule_.interval);
}

void ScheduledCuts::update(cache::RaggedCache& cache, const Pass& pass) {
  next_position_ = pass.last_position() + 1;
  if (!pass.generated) prompt_.emplace_back(pass.entries.first_position, next_position_);
  if (cache.longest_head() - capacity_ >= schedule_.interval) cut(cache);
}

void ScheduledCuts::cut(cache::RaggedCache& cache) {
  if (cache.longest_head() <= capacity_) return;
  awaits_vote_ = schedule_.across_layers;
  if (awaits_vote_) return;
  LayerView layer = view(cache);
  keep_best(cache, ranking(layer).ranks);
}

Tensor ScheduledCuts::vote(const cache::RaggedCache& cache) const {
  if (!awaits_vote_) return {};
  LayerView layer = view(cache);
  return ranking(layer).priority;
}

void ScheduledCuts::follow_vote(cache::RaggedCache& cache, const Tensor& mean) {
  awaits_vote_ = false;
  keep_best(cache, rank_descending(mean));
}

LayerView ScheduledCuts::view(const cache::RaggedCache& cache) const {
  const kernels::KeyValues entries = cache.read();
  return {place_,
          {.keys = cache.by_head(entries.keys).contiguous(),
           .values = cache.by_head(entries.values).contiguous(),
           .positions = cache.by_head(entries.positions),
           .next_position = next_position_}};
}

void ScheduledCuts::keep_best(cache::RaggedCache& cache, const Tensor& ranks) {
  cache.retain(flags_by_slot(cache, ranks.lt(capacity_)));
  prompt_tokens_at_cut_ = prompt_tokens();
}

int64_t ScheduledCuts::prompt_tokens() const {
  int64_t count = 0;
  for (const auto& [first, end] : prompt_) count += end - first;
  return count;
}

Tensor ScheduledCuts::in_prompt(const LayerView& layer, int64_t count) const {
  const Tensor& positions = layer.tensors().positions;
  Tensor marks = layer.all_tokens().logical_not();
  for (const auto& [first, end] : prompt_) {
    const int64_t length = std::min(count, end - first);
    marks.logical_or_(positions.ge(first).logical_and(positions.lt(first + length)));
    count -= length;
  }
  return marks;
}

}  // namespace kvbench::presses
