#include "engine/measure/baseline.h"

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
double follow(LayerState& layer, presses::Pass pass, const model::LayerSpec& spec) {
  layer.admit(pass, pass.entries.keys);
  LayerState* const layers = &layer;
  const int64_t count = pass.entries.count;
  Tensor mass;
  for (int64_t index = layer.needs().weights ? 0 : count - 1; index < count; ++index) {
    presses::Pass row = rows_of(pass, index, 1);
    row.entries.first_row = 0;
    const Tensor position =
        at::full({1}, row.entries.first_position, row.queries.options().dtype(at::kInt));
    const kernels::Attention kept =
        attend_layer({&layers, 1}, {&row, 1},
                     {row.queries, position, spec.attention_scale, spec.sliding_window});
    mass = kept.log_sum_exp.sub(row.log_sum_exp).exp().view({layer.heads(), -1});
    if (!layer.needs().weights) break;
    // The kernel normalises over the shadow's entries, and the policy must see the full weights.
    const Tensor weights = layer.scaled_by_head(row.weights, mass);
    pass.weights = pass.weights.defined() ? pass.weights.add(weights) : weights;
  }
  layer.update(pass);
  return mass.mean().item<double>();
}

}  // namespace

void Baseline::record(const Tensor& output, Token token) {
  outputs_.push_back(output.clone());
  tokens_.push_back(token);
}

Tensor Baseline::log_probabilities(int64_t step) {
  constexpr size_t kMostRemembered = 64;
  if (recent_.contains(step)) return recent_[step];
  if (recent_.size() == kMostRemembered) recent_.clear();
  return recent_[step] = model_.logits(outputs_.at(step)).squeeze(0).log_softmax(0, at::kDouble);
}

presses::Metrics Baseline::attention_loss(SequenceCache& shadow, const Tokens& question) const {
  Tokens fed = question;
  fed.insert(fed.end(), tokens_.begin(), tokens_.end());
  const bool single_tokens = shadow.takes_single_tokens();
  std::vector<double> lost(trace_.at(0).size());  // by step
  for (size_t index = 0; index < trace_.size(); ++index) {
    const model::LayerSpec& spec = model_.manifest().layers[index];
    for (size_t at = 0; at < lost.size(); ++at) {
      presses::Pass pass = trace_[index][at];
      const int64_t count = pass.entries.count;
      pass.tokens =
          std::span(fed).subspan(pass.entries.first_position - shadow.context_tokens(), count);
      const int64_t step = single_tokens ? 1 : count;
      double last_row = 0;
      for (int64_t first = 0; first < count; first += step) {
        last_row = follow(shadow.layers()[index], rows_of(pass, first, step), spec);
      }
      lost[at] += std::max(0.0, 1 - last_row) / static_cast<double>(trace_.size());
    }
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
