#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "presses/registry/registry.h"

namespace kvbench::presses {

// The schedule of the policies for long answers. The context is cut to the budget at once, and a
// head is cut back to it whenever it has grown by `interval` entries. A policy only gives scores.
class ScheduledCuts : public DecodePolicy {
 public:
  struct Schedule {
    int64_t interval = 1;
    bool across_layers = false;  // Every layer follows the mean of all layers' scores.
  };

  ScheduledCuts(const Press& press, const LayerView& context, const Budget& budget,
                Schedule schedule);

  // Makes the first cut, and hands the policy over. Across layers, `reconcile` completes that cut.
  static Selection select(LayerView& context, const std::shared_ptr<ScheduledCuts>& policy);
  static void reconcile(std::span<Selection> layers, const Budget& budget);

  void start(cache::RaggedCache& cache, int64_t planned_tokens) override;
  void update(cache::RaggedCache& cache, const Pass& pass) override;
  // Evicts down to the budget. Across layers, that happens at the next vote.
  void cut(cache::RaggedCache& cache) override;
  [[nodiscard]] Tensor vote(const cache::RaggedCache& cache) const override;
  void follow_vote(cache::RaggedCache& cache, const Tensor& mean) override;

 protected:
  // The view shows the held entries in order of position. It has no queries.
  [[nodiscard]] virtual Scores score(LayerView& layer, WatchedBudget budget) const = 0;

  [[nodiscard]] int64_t capacity() const { return capacity_; }
  // The prompt is every token so far that the model did not generate, in all turns of a dialogue.
  [[nodiscard]] int64_t prompt_tokens() const;
  // What prompt_tokens() was at the last cut, or 0 before the first.
  [[nodiscard]] int64_t prompt_tokens_at_cut() const { return prompt_tokens_at_cut_; }
  // bool [heads, tokens]: the entries that are among the first `count` tokens of the prompt.
  [[nodiscard]] Tensor in_prompt(const LayerView& layer, int64_t count) const;

 private:
  [[nodiscard]] const Ranking& ranking(LayerView& layer) const;
  [[nodiscard]] LayerView view(const cache::RaggedCache& cache) const;
  void keep_best(cache::RaggedCache& cache, const Tensor& ranks);

  const Press* press_;
  LayerPlace place_;
  Schedule schedule_;
  int64_t capacity_;
  int64_t next_position_;
  std::vector<std::pair<int64_t, int64_t>> prompt_;  // ranges of positions, as first and end
  int64_t prompt_tokens_at_cut_ = 0;
  bool awaits_vote_ = false;
};

void declare_interval(PressParams& params, int64_t& interval);

// Throws `Fault` unless the budget leaves room beside the `newest` entries, which the press pins.
template <typename Fault>
void require_room_beside(const Press& press, int64_t budget, std::string_view parameter,
                         int64_t newest) {
  if (budget > newest) return;
  throw Fault("{}: the budget of {} must be above the {} protected tokens of its {}", press.name(),
              budget, newest, parameter);
}

}  // namespace kvbench::presses
