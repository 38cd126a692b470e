#include "engine/measure/baseline.h"

#include "model/layer.h"

namespace kvbench::engine {
namespace {

presses::Pass rows_of(presses::Pass pass, int64_t first, int64_t count) {
  pass.tokens = pass.tokens.subspan(first, count);
  pass.entries.first_row += first;
  pass.entries.first_position += first;
  pass.entries.count = count;
  for (Tensor* by_row : {&pass.queries, &pass.raw_queries, &pass.log_sum_exp}) {
    *by_row = by_row->narrow(0, first, count);
  }
  return pass;
}

// Takes a traced pass through a shadow layer. Returns the weight that its last row keeps.
double follow(LayerMemory& layer, presses::Pass pass) {
  layer.admit(pass);
  const cache::RaggedCache& own = layer.own();
  const int64_t count = pass.entries.count;
  Tensor mass;
  for (int64_t index = layer.needs().weights ? 0 : count - 1; index < count; ++index) {
    presses::Pass row = rows_of(pass, index, 1);
    row.entries.first_row = 0;
    const Tensor position =
        at::full({1}, row.entries.first_position, row.queries.options().dtype(at::kInt));
    const kernels::Queries queries = model::queries_in(layer.spec(), row.queries, position);
    BatchAttention attention(queries);
    layer.attend(row, attention);
    mass = attention.run().log_sum_exp.sub(row.log_sum_exp).exp().view({own.head_count(), -1});
    if (!layer.needs().weights) break;
    // The kernel normalises over the shadow's entries, and the policy must see the full weights.
    for (int64_t head = 0; head < own.head_count(); ++head)
      own.of_head(row.weights, head).mul_(mass[head]);
    pass.weights = pass.weights.defined() ? pass.weights.add(row.weights) : row.weights;
  }
  layer.update(pass);
  return mass.mean().item<double>();
}

}  // namespace

void Baseline::observe(Generation& generation) {
  if (!trace_.empty()) generation.trace = &trace_;
  generation.on_step = [this](const Step& step) {
    outputs_.push_back(step.output.clone());
    tokens_.push_back(step.chosen);
  };
}

void Baseline::compare(const Step& step, presses::Metrics& metrics) {
  const Tensor full = log_probabilities(step.index);
  const Tensor own = step.logits.log_softmax(0, at::kDouble);
  const auto steps = static_cast<double>(tokens_.size());
  metrics["kl"] += std::max(0.0, full.exp().dot(full.sub(own)).item<double>()) / steps;
  metrics["top1_flips"] += full.argmax().item<Token>() == step.best ? 0 : 1 / steps;
}

Tensor Baseline::log_probabilities(int64_t step) {
  constexpr size_t kMostRemembered = 64;
  if (recent_.contains(step)) return recent_[step];
  if (recent_.size() == kMostRemembered) recent_.clear();
  return recent_[step] = model_.logits(outputs_.at(step)).squeeze(0).log_softmax(0, at::kDouble);
}

presses::Metrics Baseline::attention_loss(SequenceCache& shadow, const Tokens& question) const {
  Tokens appended = question;
  appended.insert(appended.end(), tokens_.begin(), tokens_.end());
  const bool single_tokens = shadow.takes_single_tokens();
  std::vector<double> lost(trace_.at(0).size());  // by step
  for (size_t at = 0; at < lost.size(); ++at) {
    for (size_t index = 0; index < trace_.size(); ++index) {
      presses::Pass pass = trace_[index][at];
      const int64_t count = pass.entries.count;
      pass.tokens =
          std::span(appended).subspan(pass.entries.first_position - shadow.context_tokens(), count);
      const int64_t step = single_tokens ? 1 : count;
      double last_row = 0;
      for (int64_t first = 0; first < count; first += step) {
        last_row = follow(*shadow.memories()[index], rows_of(pass, first, step));
      }
      lost[at] += std::max(0.0, 1 - last_row) / static_cast<double>(trace_.size());
    }
    hold_vote(shadow.memories());
  }
  constexpr size_t kStride = 500;
  presses::Metrics means;
  double total = 0;
  for (size_t steps = 1; steps <= lost.size(); ++steps) {
    total += lost[steps - 1];
    means["attention_loss"] = total / static_cast<double>(steps);
    if (steps % kStride == 0)
      means["attention_loss_" + std::to_string(steps)] = means["attention_loss"];
  }
  return means;
}

}  // namespace kvbench::engine
