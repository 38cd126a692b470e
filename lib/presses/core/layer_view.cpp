#include "presses/core/layer_view.h"

#include <cmath>
#include <deque>
#include <numbers>
#include <set>

#include "base/hash.h"
#include "kernels/device.h"
#include "model/rope.h"
#include "presses/core/attention_weights.h"
#include "presses/core/scorer.h"

namespace kvbench::presses {
namespace {

// Replaces each tensor that has a part for each entry, along its dimension 1.
template <typename Pick>
void pick_entries(LayerTensors& tensors, const Pick& pick) {
  for (Tensor* entries : {&tensors.keys, &tensors.values, &tensors.positions, &tensors.raw_keys}) {
    if (entries->defined()) *entries = pick(*entries).contiguous();
  }
  tensors.replay = nullptr;
}

}  // namespace

LayerView::LayerView(const LayerPlace& place, LayerTensors tensors)
    : place_(place),
      tensors_(std::move(tensors)),
      heads_(tensors_.keys.size(0)),
      tokens_(tensors_.keys.size(1)) {}

LayerView::LayerView(std::vector<LayerView> heads)
    : place_(heads.at(0).place_),
      tensors_(heads[0].tensors_),
      heads_(std::ssize(heads)),
      tokens_(std::ranges::max_element(heads, {}, &LayerView::tokens)->tokens()),
      uneven_heads_(std::move(heads)) {}

LayerView& LayerView::narrowed(int64_t first, int64_t count) {
  if (count == tokens_) return *this;
  std::shared_ptr<LayerView>& view = narrowed_[{first, count}];
  if (view) return *view;
  if (tensors_.observing != tokens_) {
    throw RunError("a part of a layer can be scored on its own only while the context is whole");
  }
  LayerTensors part = tensors_;
  pick_entries(part, [&](const Tensor& entries) { return entries.narrow(1, first, count); });
  for (Tensor* rows : {&part.queries, &part.raw_queries, &part.hidden}) {
    if (rows->defined()) *rows = rows->narrow(0, first, count);
  }
  part.next_position -= tokens_ - first - count;
  part.observing = count;
  view = std::make_shared<LayerView>(place_, std::move(part));
  return *view;
}

LayerView LayerView::gathered(const Tensor& indices) const {
  LayerTensors part = tensors_;
  pick_entries(part, [&](const Tensor& entries) {
    return entries.take_along_dim(entries.dim() == 2 ? indices : indices.unsqueeze(2), 1);
  });
  return {place_, std::move(part)};
}

Tensor LayerView::indices() const {
  return constant(fmt::format("indices {}", tokens_),
                  [&] { return at::arange(tokens_, at::device(device())); });
}

Tensor LayerView::all_tokens() const {
  return at::ones({heads_, tokens_}, at::device(device()).dtype(at::kBool));
}

Replay& LayerView::replay() const {
  if (tensors_.replay == nullptr) throw RunError("a replay needs the whole context at its prefill");
  return *tensors_.replay;
}

const Tensor& LayerView::keys() {
  if (!float_keys_.defined()) float_keys_ = tensors_.keys.to(at::kFloat);
  return float_keys_;
}

const Tensor& LayerView::values() {
  if (!float_values_.defined()) float_values_ = tensors_.values.to(at::kFloat);
  return float_values_;
}

Tensor LayerView::raw_keys() const {
  if (tensors_.raw_keys.defined()) return tensors_.raw_keys.to(at::kFloat);
  const Tensor by_slot = tensors_.keys.to(at::kFloat).flatten(0, 1).unsqueeze(1);
  const model::Rotation rotation(place_.spec->rope, tensors_.positions.flatten());
  return rotation.undo(by_slot).view_as(tensors_.keys);
}

Tensor LayerView::by_group(const Tensor& by_row) const {
  return by_row.unflatten(1, {heads_, -1}).movedim(0, 2);
}

Tensor LayerView::queries() const { return by_group(tensors_.queries); }

Tensor LayerView::raw_queries() const { return by_group(tensors_.raw_queries).to(at::kFloat); }

Tensor LayerView::hidden() const {
  if (!tensors_.hidden.defined()) throw RunError("hidden states are not at hand here");
  return tensors_.hidden.to(at::kFloat);
}

Tensor LayerView::output_projection() const {
  const Tensor weight = place_.output_projection().to(at::kFloat);
  return by_group(weight.unflatten(1, {-1, tensors_.keys.size(2)}));
}

Tensor LayerView::query_positions(int64_t rows) const {
  return constant(fmt::format("positions {} {}", next_position(), rows), [&] {
    return at::arange(next_position() - rows, next_position(), tensors_.positions.options());
  });
}

Tensor LayerView::window_attention(int64_t rows, bool own_scale) {
  rows = std::min(rows, tensors_.queries.size(0));
  Tensor& weights = windows_[{rows, own_scale}];
  if (weights.defined()) return weights;
  const double divisor = own_scale ? 1.0 / place_.spec->attention_scale : std::sqrt(keys().size(2));
  const Tensor logits = queries()
                            .slice(2, -rows)
                            .flatten(1, 2)
                            .bmm(keys().transpose(1, 2))
                            .div_(divisor)
                            .unflatten(1, {-1, rows});
  // Only the last entries can lie in a query's future, and none lies in that of the last query.
  if (rows > 1) {
    const Tensor newest = tensors_.positions.slice(1, -rows).view({heads_, 1, 1, -1});
    logits.slice(3, -rows).masked_fill_(newest.gt(query_positions(rows).unsqueeze(1)), -kInfinity);
  }
  weights = attention_weights(logits, *place_.spec, place_.first_head);
  return weights;
}

kernels::Queries LayerView::observers(int64_t window) const {
  const int64_t rows = tensors_.observing;
  kernels::Queries queries{tensors_.queries.slice(0, -rows), query_positions(rows),
                           place_.spec->attention_scale, window};
  if (place_.spec->sink_logits.empty()) return queries;
  const int64_t group = queries.vectors.size(1) / heads_;
  queries.sink_logits =
      sink_logits_of(*place_.spec, place_.first_head, heads_, group, device()).flatten();
  return queries;
}

kernels::AttentionCall LayerView::whole_layer() const {
  return {.cache = kernels::KeyValues::dense(tensors_.keys, tensors_.values, tensors_.positions),
          .ranges = {{0, tensors_.observing}}};
}

const kernels::Attention& LayerView::attention() {
  if (attention_) return *attention_;
  const kernels::Queries queries = observers(place_.spec->sliding_window);
  kernels::AttentionCall call = whole_layer();
  if (tensors_.observing == tokens_ && next_position() == tokens_)
    call.order = kernels::KeyOrder::kPrefill;
  if (wanted_.column_sums) {
    column_sums_ = queries.vectors.new_zeros({heads_ * tokens_, queries.vectors.size(1) / heads_});
    call.column_sums = column_sums_;
  }
  kernels::Attention attention(queries, wanted_.entropy);
  kernels::attend(queries, {&call, 1}, attention);
  return attention_.emplace(std::move(attention));
}

Tensor LayerView::column_sums() {
  wanted_.column_sums = true;
  if (!column_sums_.defined()) attention_.reset();
  attention();
  return column_sums_.unflatten(0, {heads_, tokens_}).transpose(1, 2);
}

Tensor LayerView::column_means() {
  const Tensor queries =
      constant(fmt::format("later tokens {}", tokens_), [&] { return indices().flip(0).add(1); });
  return column_sums().mean(1).div(queries);
}

Tensor LayerView::log_sum_exp() { return by_group(attention().log_sum_exp); }

Tensor LayerView::row_entropy() {
  wanted_.entropy = true;
  if (attention_ && !attention_->entropy.defined()) attention_.reset();
  return by_group(attention().entropy);
}

Tensor LayerView::mass_within(const Tensor& marked, int64_t window) {
  const int64_t own_window = place_.spec->sliding_window;
  kernels::Queries queries = observers(own_window > 0 ? std::min(window, own_window) : window);
  queries.sink_logits.reset();  // They belong to the whole softmax, and not to this part.
  kernels::AttentionCall call = whole_layer();
  call.ranges[0].visible = kernels::make_mask(marked, device());
  kernels::Attention part(queries);
  kernels::attend(queries, {&call, 1}, part);
  return by_group(part.log_sum_exp).sub(log_sum_exp()).exp();
}

const Tensor& LayerView::remembered(const std::string& key,
                                    const std::function<Tensor()>& compute) {
  Tensor& known = remembered_[key];
  if (!known.defined()) known = compute();
  return known;
}

Tensor LayerView::constant(const std::string& key, const std::function<Tensor()>& compute) const {
  if (!tensors_.constants) return compute();
  Tensor& known = (*tensors_.constants)[key];
  if (!known.defined() || known.device() != device()) known = compute();
  return known;
}

std::string LayerView::key_at(const Press& press, const Budget& budget) const {
  return fmt::format("{} {} {}", press.spec(), budget.evicted_share(tokens_), budget.kept(tokens_));
}

std::string LayerView::nan_error(const Press& press) const {
  return fmt::format("{}: a score in layer {} is NaN", press.name(), place_.index);
}

const Ranking& LayerView::checked(Ranking& ranking) {
  UncheckedScores& scores = ranking.unchecked;
  if (!scores.largest.defined()) return ranking;
  if (deferred_checks_ != nullptr) {
    deferred_checks_->push_back(scores);
  } else if (std::isnan(scores.largest.item<double>())) {
    throw RunError("{}", scores.error);
  } else {
    scores = {};
  }
  return ranking;
}

void LayerView::rank_ahead(std::span<const std::pair<const Scorer*, Budget>> wanted) {
  struct Scored {
    const Scorer* scorer;
    Scores scores;
    std::set<int64_t> counts;
  };
  std::map<std::string, Scored> scored;
  for (const auto& [scorer, budget] : wanted) {
    const std::string at_budget = key_at(*scorer, budget);
    auto found = scored.find(scored.contains(at_budget) ? at_budget : scorer->spec());
    if (found == scored.end()) {
      try {
        bool reads_budget = false;
        Scores scores = scorer->score(*this, {budget, reads_budget});
        const std::string& key = reads_budget ? at_budget : scorer->spec();
        found = scored.emplace(key, Scored{scorer, std::move(scores)}).first;
      } catch (const Interrupted&) {
        throw;
      } catch (const std::exception& error) {
        if (kernels::is_device_fault(error)) throw;
        continue;
      }
    }
    found->second.counts.insert(budget.kept(tokens_));
  }

  std::map<std::set<int64_t>, std::deque<std::string>> keys_by_counts;
  for (const auto& [key, one] : scored) {
    std::deque<std::string>& keys = keys_by_counts[one.counts];
    keys.insert(one.scores.values.scalar_type() == at::kDouble ? keys.begin() : keys.end(), key);
  }
  for (const auto& [counts, keys] : keys_by_counts) {
    std::vector<Scores> all;
    for (const std::string& key : keys) all.push_back(scored.at(key).scores);
    std::vector<Ranking> rankings = Ranking::together(all, heads_, {counts.begin(), counts.end()});
    for (size_t index = 0; index < keys.size(); ++index) {
      rankings[index].unchecked.error = nan_error(*scored.at(keys[index]).scorer);
      rankings_.emplace(keys[index], std::move(rankings[index]));
    }
  }
}

const Ranking& LayerView::ranking(const Scorer& scorer, const Budget& budget) {
  return ranking(scorer, std::bind_front(&Scorer::score, &scorer), budget);
}

const Ranking& LayerView::ranking(const Press& press, const ScoreFunction& score,
                                  const Budget& budget) {
  const std::string at_budget = key_at(press, budget);
  for (const std::string* key : {&press.spec(), &at_budget}) {
    const auto known = rankings_.find(*key);
    if (known != rankings_.end()) return checked(known->second);
  }
  if (!uneven_heads_.empty()) {
    std::vector<Ranking> heads;
    heads.reserve(uneven_heads_.size());
    for (LayerView& head : uneven_heads_) heads.push_back(head.ranking(press, score, budget));
    return rankings_.emplace(at_budget, Ranking(heads)).first->second;
  }
  bool reads_budget = false;
  const Scores scores = score(*this, {budget, reads_budget});
  if (scores.values.isnan().any().item<bool>()) throw RunError("{}", nan_error(press));
  return rankings_.emplace(reads_budget ? at_budget : press.spec(), Ranking(scores, heads_))
      .first->second;
}

Random LayerView::random(const Press& press) const {
  return Random(
      Hasher().add(place_.seed).add(press.spec()).add(place_.index).add(next_position()).value());
}

Tensor draw_uniform(Random& random, int64_t count, at::Device device) {
  const Tensor draws = at::empty({count}, at::kDouble);
  for (double& draw : std::span(draws.data_ptr<double>(), count)) draw = random.uniform();
  return upload(draws, device);
}

Tensor draw_normal(Random& random, int64_t count, at::Device device) {
  // Each draw is moved to the middle of its step of 2^-53, so that its quantile is never infinite.
  const Tensor centred = draw_uniform(random, count, device).mul(2).sub(1).add(0x1p-53);
  return centred.erfinv().mul(std::numbers::sqrt2).to(at::kFloat);
}

}  // namespace kvbench::presses
