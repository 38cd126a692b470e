#include "engine/memory/sequence_cache.h"

#include "base/hash.h"
#include "engine/prefill/compression.h"

namespace kvbench::engine {
namespace {

KeptPositions positions_of(const std::vector<Tensor>& layers) {
  KeptPositions positions;
  for (const Tensor& layer : layers) {
    auto& heads = positions.emplace_back();
    for (const Tensor& head : layer.unbind()) heads.push_back(to_vector<int32_t>(head.nonzero()));
  }
  return positions;
}

// By layer and KV head: entries held for each column, so copies count.
std::vector<double> shares_of(const std::vector<Tensor>& layers, int64_t kv_heads) {
  std::vector<double> shares;
  for (const Tensor& layer : layers) {
    for (const Tensor& head : layer.chunk(kv_heads)) {
      shares.push_back(head.count_nonzero().item<double>() / static_cast<double>(layer.size(1)));
    }
  }
  return shares;
}

double mean_of(const std::vector<double>& values) {
  return to_tensor(values).mean().item<double>();
}

double evidence_share(const std::vector<Tensor>& layers, const std::vector<int32_t>& evidence) {
  const Tensor columns = to_tensor(evidence);
  std::vector<double> shares;
  shares.reserve(layers.size());
  for (const Tensor& layer : layers) {
    shares.push_back(layer.index_select(1, columns).mean(at::kDouble).item<double>());
  }
  return mean_of(shares);
}

}  // namespace

SequenceCache::SequenceCache(std::vector<LayerState> layers, const Origin& origin)
    : layers_(std::move(layers)), origin_(origin), next_position_(origin.prefilled) {
  for (LayerState& layer : layers_) layer.expire(next_position_);
  // Alone, a layer's full tensors are freed once its copy is made.
  int64_t live = 0;
  if (origin.spans_layers) {
    for (const LayerState& layer : layers_) live += layer.source_bytes();
  }
  for (const LayerState& layer : layers_) {
    if (!origin.spans_layers) live += layer.source_bytes();
    bytes_.peak = std::max(bytes_.peak, live + (layer.is_copy() ? layer.bytes() : 0));
    live += layer.bytes() - layer.source_bytes();
  }
  if (next_position_ == origin.context_tokens) note_compressed_context();
}

bool SequenceCache::takes_single_tokens() const {
  return std::ranges::any_of(layers_,
                             [](const auto& layer) { return layer.needs().single_tokens; });
}

std::vector<Tensor> SequenceCache::held(int64_t limit) const {
  std::vector<Tensor> marks(layers_.size());
  std::ranges::transform(layers_, marks.begin(), [&](auto& layer) { return layer.held(limit); });
  return marks;
}

std::vector<Tensor> SequenceCache::of_pressed_layers(const std::vector<Tensor>& by_layer) const {
  std::vector<Tensor> pressed;
  for (size_t index = 0; index < layers_.size(); ++index) {
    if (layers_[index].spec().pressed) pressed.push_back(by_layer[index]);
  }
  return pressed;
}

int64_t SequenceCache::bytes() const {
  int64_t total = 0;
  for (const LayerState& layer : layers_) total += layer.bytes();
  return total;
}

void SequenceCache::note_compressed_context() {
  kept_ = held(origin_.context_tokens);
  bytes_.compressed = bytes();
  for (const LayerState& layer : layers_) kept_entries_ += layer.entries();
}

void SequenceCache::advance(int64_t tokens) {
  int64_t during = 0;
  for (const LayerState& layer : layers_) during += std::max(layer.pass_bytes(), layer.bytes());
  bytes_.peak = std::max(bytes_.peak, during);
  next_position_ += tokens;
  for (LayerState& layer : layers_) layer.expire(next_position_);
  if (next_position_ == origin_.context_tokens) note_compressed_context();
}

bool SequenceCache::evicted_after_context() const {
  int64_t missing = kept_entries_;
  for (const LayerState& layer : layers_) {
    missing += layer.heads() * (next_position_ - origin_.context_tokens) - layer.entries();
  }
  return missing > 0;
}

void SequenceCache::report(const std::vector<int32_t>& evidence, bool details,
                           Outcome& outcome) const {
  outcome.bytes = bytes_;
  outcome.bytes.final = bytes();
  outcome.evicted_while_decoding = evicted_after_context();

  Hasher hasher;
  for (const Tensor& layer : kept_) hasher.add(flags_of(layer));
  std::vector<Tensor> measured = kept_;
  if (outcome.evicted_while_decoding) {
    for (const Tensor& layer : held(next_position_)) hasher.add(flags_of(layer));
    // A press that acts only while decoding is measured by what it left of the context.
    const auto is_whole = [](const Tensor& layer) { return layer.all().item<bool>(); };
    if (std::ranges::all_of(kept_, is_whole)) measured = held(origin_.context_tokens);
  }
  outcome.kept_hash = hasher.hex();
  outcome.layer_metrics["kept_share"] = shares_of(measured, origin_.kv_heads);
  measured = of_pressed_layers(measured);
  outcome.measured_ratio = 1 - mean_of(shares_of(measured, origin_.kv_heads));
  outcome.metrics["cache_heads"] = static_cast<double>(origin_.kv_heads);
  if (!evidence.empty()) outcome.metrics["evidence_kept"] = evidence_share(measured, evidence);

  const model::RopeSpec& rope = layers_.front().spec().rope;
  if (rope.at_length(origin_.context_tokens) != rope.at_length(next_position_)) {
    add_warnings(outcome, {"the sequence passed LongRoPE's switch after the context, whose keys "
                           "keep the short frequencies, as in kvpress"});
  }
  for (const LayerState& layer : layers_) {
    if (layer.policy() == nullptr) continue;
    double& most = outcome.metrics["peak_head_entries"];
    most = std::max(most, static_cast<double>(layer.most_own_entries()));
    for (const auto& [name, value] : layer.policy()->metrics()) {
      outcome.layer_metrics[name].push_back(value);
    }
    add_warnings(outcome, layer.policy()->warnings());
  }
  if (details) {
    outcome.kept = positions_of(kept_);
    outcome.final_kept = positions_of(held(next_position_));
  }
}

}  // namespace kvbench::engine
