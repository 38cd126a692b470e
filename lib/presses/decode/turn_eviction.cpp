#include "presses/decode/turn_eviction.h"

#include "presses/core/standing.h"
#include "presses/decode/recent_passes.h"

namespace kvbench::presses {
namespace {

// With a scorer, all held entries are scored again, by the queries of the turn that has just ended.
// Without one, an entry's state is its standing in the context, and 0 for a token of the dialogue.
class TurnEviction : public DecodePolicy {
 public:
  TurnEviction(ScorerPtr scorer, const LayerPlace& place, std::span<const Token> context,
               int64_t room, std::shared_ptr<DecodePolicy> of_chunks)
      : scorer_(std::move(scorer)),
        context_tokens_(std::ssize(context)),
        room_(room),
        of_chunks_(std::move(of_chunks)) {
    if (scorer_) recent_.emplace(*scorer_, place, context);
  }

  [[nodiscard]] std::unique_ptr<DecodePolicy> clone() const override {
    auto copy = std::make_unique<TurnEviction>(*this);
    if (of_chunks_) copy->of_chunks_ = of_chunks_->clone();
    return copy;
  }

  void admit(cache::RaggedCache& cache, const Pass& pass) override {
    if (pass.entries.first_position == context_tokens_) {
      for (const kernels::HeadSpan& head : cache.heads()) limits_.push_back(head.length + room_);
    }
    cache.append(pass.entries);
  }

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    if (limits_.empty()) {
      of_chunks_->update(cache, pass);
      return;
    }
    constexpr int64_t kMostPasses = 256;
    if (!recent_) return;
    recent_->add(pass);
    recent_->keep_last(kMostPasses);
  }

  void cut(cache::RaggedCache& cache) override {
    if (limits_.empty()) return;
    if (!std::ranges::equal(cache.heads(), limits_, std::less_equal{},
                            &kernels::HeadSpan::length)) {
      cache.retain(recent_ ? best_by_score(cache, *recent_) : best_by_standing(cache));
    }
    if (recent_) recent_->clear();
  }

  [[nodiscard]] int64_t bytes() const override { return recent_ ? recent_->bytes() : 0; }
  [[nodiscard]] std::vector<std::string> warnings() const override {
    return of_chunks_ ? of_chunks_->warnings() : std::vector<std::string>();
  }

 private:
  [[nodiscard]] Tensor best_by_score(const cache::RaggedCache& cache, RecentPasses& recent) const {
    recent.observe_all();
    LayerView layer = recent.view(cache);
    const Tensor& ranks = layer.ranking(*scorer_, {.tokens = std::ranges::max(limits_)}).ranks;
    return flags_by_slot(cache, ranks.lt(to_tensor(limits_, layer.device()).unsqueeze(1)));
  }

  // The newest tokens of the dialogue get up to half of a head, and the best of the context the
  // rest. Older tokens of the dialogue fill what is left after that.
  [[nodiscard]] Tensor best_by_standing(const cache::RaggedCache& cache) const {
    const Tensor kept = cache.positions().new_zeros({cache.slots()}, at::kBool);
    for (int64_t head = 0; head < cache.head_count(); ++head) {
      const Tensor standing = cache.of_head(cache.state(), head).squeeze(1);
      const Tensor age = at::arange(standing.size(0), standing.options()).flip(0);
      const Tensor later = age.neg().masked_fill(age.lt(limits_[head] / 2), kInfinity);
      const Tensor ranks = rank_descending(standing.where(standing.gt(0), later));
      cache.of_head(kept, head).copy_(ranks.lt(limits_[head]));
    }
    return kept;
  }

  ScorerPtr scorer_;
  std::optional<RecentPasses> recent_;
  int64_t context_tokens_;
  int64_t room_;
  std::shared_ptr<DecodePolicy> of_chunks_;
  std::vector<int64_t> limits_;  // by head; empty until a pass has followed the context
};

}  // namespace

void evict_between_turns(Selection& selection, const LayerPlace& place,
                         std::span<const Token> context, int64_t room) {
  const bool can_score = selection.scorer && !selection.scorer->reads().every_row;
  if (!can_score) {
    selection.state = standing_of(selection).to(at::kFloat).unsqueeze(2);
    selection.warnings.emplace_back(
        "the press cannot score a cache, so recompress kept the newest turns and what the press "
        "had ranked best of the context");
  }
  selection.policy =
      std::make_shared<TurnEviction>(can_score ? selection.scorer : nullptr, place, context, room,
                                     selection.policy ? selection.policy->clone() : nullptr);
}

}  // namespace kvbench::presses
