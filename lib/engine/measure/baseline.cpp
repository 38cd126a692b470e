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
  generation.on_step = [this, most = generation.decoding.most_tokens()](const Step& step) {
    // One allocation for each step would lie among the freed logits, and fragment the heap.
    constexpr int64_t kBlockSteps = 256;
    if (step.index == std::ssize(outputs_)) {
      const int64_t rows = std::min(kBlockSteps, most - step.index);
      std::ranges::move(step.output.new_empty({rows, step.output.size(1)}).split(1),
                        std::back_inserter(outputs_));
    }
    outputs_[step.index].copy_(step.output);
    tokens_.push_back(step.pick.token);
  };
}

void Divergence::add(const Step& step) {
  const Tensor& full = step.reference;
  const Tensor own = step.logits.log_softmax(0, at::kDouble);
  // A token that the baseline rules out has a term of NaN, which stands for 0.
  const Tensor kl = full.sub(own).mul_(full.exp()).nansum().clamp_min(0);
  const Tensor both = at::stack({kl, full.argmax().ne(step.pick.best).to(at::kDouble)});
  sums_ = steps_++ == 0 ? both : sums_.add_(both);
}

presses::Metrics Divergence::means() const {
  if (steps_ == 0) return {};
  const std::vector<double> means = to_vector<double>(sums_.div(steps_));
  return {{"kl", means[0]}, {"top1_flips", means[1]}};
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
