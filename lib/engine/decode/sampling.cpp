#include "engine/decode/sampling.h"

#include <cmath>

#include "kernels/sampling.h"

namespace kvbench::engine {

std::vector<Pick> pick_tokens(const Tensor& logits, std::span<const PickRule> rules) {
  const int64_t rows = logits.size(0);
  const int64_t vocabulary = logits.size(1);
  std::vector<int64_t> barred;
  std::vector<kernels::Draw> draws;
  std::vector<Tensor> of_forced;
  for (int64_t row = 0; row < rows; ++row) {
    const auto& [forced, tokens, sampling, uniform] = rules[row];
    for (const Token token : tokens) {
      if (token < vocabulary) barred.push_back(row * vocabulary + token);
    }
    if (forced) {
      of_forced.push_back(logits[row].log_softmax(0, at::kDouble).narrow(0, *forced, 1).clone());
    } else if (sampling.temperature > 0) {
      const int64_t top_k = sampling.top_k > 0 ? std::min(sampling.top_k, vocabulary) : vocabulary;
      draws.push_back({row, sampling.temperature, top_k, sampling.top_p, uniform});
    }
  }

  auto [largest, best] = logits.max(1);
  Tensor allowed = logits;
  if (!barred.empty()) {
    allowed = logits.flatten().index_fill(0, to_tensor(barred, logits.device()), -kInfinity);
    allowed = allowed.view({rows, vocabulary});
    best = allowed.argmax(1);
  }
  // All results travel in one tensor, since each copy to the host waits for the device.
  std::vector<Tensor> results{largest.to(at::kDouble), best.to(at::kDouble)};
  if (!draws.empty()) results.push_back(kernels::draw_tokens(allowed, best, draws).to(at::kDouble));
  results.insert(results.end(), of_forced.begin(), of_forced.end());
  const std::vector<double> host = to_vector<double>(at::cat(results));

  std::vector<Pick> picks;
  for (int64_t row = 0; row < rows; ++row) {
    const auto likeliest = static_cast<Token>(host[rows + row]);
    picks.push_back({std::isfinite(host[row]), likeliest, rules[row].forced.value_or(likeliest)});
  }
  auto next = host.begin() + 2 * rows;
  for (const kernels::Draw& draw : draws) picks[draw.row].token = static_cast<Token>(*next++);
  for (int64_t row = 0; row < rows; ++row) {
    if (rules[row].forced) picks[row].log_probability = *next++;
  }
  return picks;
}

TopLogits top_logits(const Tensor& logits) {
  const auto [values, ids] = logits.cpu().topk(std::min<int64_t>(10, logits.numel()));
  TopLogits top;
  for (int64_t i = 0; i < ids.numel(); ++i) {
    top.emplace_back(ids[i].item<Token>(), values[i].item<float>());
  }
  return top;
}

}  // namespace kvbench::engine
