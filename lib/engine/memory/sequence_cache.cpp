#include "engine/memory/sequence_cache.h"

#include <cmath>
#include <numeric>

#include "engine/engine.h"

namespace kvbench::engine {
namespace {

double mean_of(const std::vector<double>& values) {
  return to_tensor(values).mean().item<double>();
}

// For each KV head, the entries that it holds for each token. A head's copies all count.
std::vector<double> kept_shares(const KeptLayer& layer, int64_t kv_heads) {
  const int64_t copies = std::ssize(layer.counts()) / kv_heads;
  std::vector<double> shares;
  for (auto head = layer.counts().begin(); head != layer.counts().end(); head += copies) {
    shares.push_back(static_cast<double>(std::reduce(head, head + copies)) /
                     static_cast<double>(layer.tokens()));
  }
  return shares;
}

// What a layer of that many tokens holds uncompressed.
int64_t layer_bytes(const model::Model& model, int64_t tokens) {
  return model.manifest().kv_heads * (tokens * entry_bytes(model) + cache::RaggedCache::kHeadBytes);
}

// Alone, a layer's full tensors are freed as soon as its copy has been made.
int64_t peak_of_prefill(const Memories& memories, int64_t full_layer_bytes, bool spans_layers) {
  int64_t live = spans_layers ? std::ssize(memories) * full_layer_bytes : 0;
  int64_t peak = 0;
  for (const auto& memory : memories) {
    if (!spans_layers) live += full_layer_bytes;
    peak = std::max(peak, live + (memory->is_copy() ? memory->bytes() : 0));
    live += memory->bytes() - full_layer_bytes;
  }
  return std::max(peak, live);
}

}  // namespace

int64_t entry_bytes(const model::Model& model) {
  const auto element = static_cast<int64_t>(model.options().dtype().itemsize());
  return cache::RaggedCache::entry_bytes(model.manifest().head_dim, element);
}

int64_t full_cache_bytes(const model::Model& model, int64_t tokens) {
  int64_t bytes = 0;
  for (const model::LayerSpec& layer : model.manifest().layers) {
    bytes += layer_bytes(model, tokens - layer.expired_before(tokens));
  }
  return bytes;
}

SequenceCache::SequenceCache(const model::Model& model, Memories memories,
                             std::shared_ptr<const KeptSet> kept, int64_t context_tokens,
                             bool spans_layers)
    : memories_(std::move(memories)),
      account_{&model, context_tokens, kept->layers().at(0).tokens(), std::move(kept)} {
  account_.bytes = {
      .compressed = bytes(),
      .peak = peak_of_prefill(memories_, layer_bytes(model, next_position()), spans_layers),
      .held = bytes(),
      .full = full_cache_bytes(model, context_tokens),
      .state = model.state_bytes()};
}

SequenceCache SequenceCache::fork() const {
  Memories forks(memories_.size());
  std::ranges::transform(memories_, forks.begin(), &LayerMemory::fork);
  return {std::move(forks), account_};
}

void SequenceCache::add_full_cache_to_peak() {
  const int64_t full = std::ssize(memories_) * layer_bytes(*account_.model, next_position());
  account_.bytes.peak = full + bytes();
}

bool SequenceCache::takes_single_tokens() const {
  return std::ranges::any_of(memories_,
                             [](const auto& memory) { return memory->needs().single_tokens; });
}

KeptSet SequenceCache::held(int64_t limit, Hasher before) const {
  std::vector<KeptLayer> layers;
  layers.reserve(memories_.size());
  for (const auto& memory : memories_) layers.emplace_back(memory->held(limit), memory->spec());
  return KeptSet(std::move(layers), before);
}

int64_t SequenceCache::bytes() const {
  int64_t total = 0;
  for (const auto& memory : memories_) total += memory->bytes();
  return total;
}

void SequenceCache::advance(int64_t tokens) {
  int64_t during = 0;
  int64_t largest_layer = 0;
  for (const auto& memory : memories_) {
    during += memory->pass_bytes();
    largest_layer = std::max(largest_layer, memory->pass_bytes());
  }
  account_.bytes.held = std::max(account_.bytes.held, during);
  // As in a whole prefill, each layer has evicted from a chunk before the next layer stores it.
  if (next_position() < context_tokens()) during = std::min(during, bytes() + largest_layer);
  account_.bytes.peak = std::max(account_.bytes.peak, during);
  account_.next_position += tokens;
  for (const auto& memory : memories_) memory->expire(next_position());
  if (next_position() != context_tokens()) return;
  // This was the last chunk of the context.
  account_.kept = std::make_shared<KeptSet>(held(context_tokens()));
  account_.bytes.compressed = bytes();
}

void SequenceCache::start_turn(bool recompresses) {
  if (recompresses) {
    std::ranges::for_each(memories_, &LayerMemory::cut);
    hold_vote(memories_);
  }
  if (!evicted_after_context()) return;
  account_.kept_at_turn = std::make_shared<KeptSet>(held(context_tokens()));
}

void SequenceCache::count_answer_token(int64_t index) {
  account_.steps = index;
  if (index == 0) {
    account_.bytes.summed = bytes();
    account_.read_bytes.assign(memories_.size(), {});
    return;
  }
  account_.bytes.summed += bytes();
  for (size_t layer = 0; layer < memories_.size(); ++layer) {
    account_.read_bytes[layer].add(memories_[layer]->step_read_bytes(next_position() - 1));
  }
}

int64_t SequenceCache::mean_read_bytes() const {
  if (account_.steps == 0) return 0;
  double total = 0;
  for (const Tally& layer : account_.read_bytes) total += layer.total();
  return std::llround(total / static_cast<double>(account_.steps));
}

bool SequenceCache::evicted_after_context() const {
  int64_t missing = account_.kept->entries();
  for (const auto& memory : memories_) {
    missing +=
        memory->own().head_count() * (next_position() - context_tokens()) - memory->entries();
  }
  return missing > 0;
}

void SequenceCache::report_shares(const KeptSet& kept, const std::vector<int32_t>& evidence,
                                  Outcome& outcome) const {
  const int64_t kv_heads = account_.model->manifest().kv_heads;
  const bool is_later = account_.kept_at_turn && &kept == account_.kept.get();
  std::vector<double> pressed;
  std::vector<double> of_evidence;
  for (size_t index = 0; index < memories_.size(); ++index) {
    const KeptLayer& layer = kept.layers()[index];
    const std::vector<double> shares = kept_shares(layer, kv_heads);
    std::ranges::copy(shares, std::back_inserter(outcome.layer_metrics["kept_share"]));
    if (!memories_[index]->spec().pressed) continue;
    std::ranges::copy(shares, std::back_inserter(pressed));
    if (evidence.empty()) continue;
    const KeptSet& asked = is_later ? *account_.kept_at_turn : kept;
    of_evidence.push_back(asked.layers()[index].share_of(evidence));
  }
  outcome.measured_ratio = 1 - mean_of(pressed);
  outcome.metrics["cache_heads"] = static_cast<double>(kv_heads);
  if (!evidence.empty()) outcome.metrics["evidence_kept"] = mean_of(of_evidence);
}

void SequenceCache::report(const std::vector<int32_t>& evidence, bool details,
                           Outcome& outcome) const {
  const KeptSet& kept = *account_.kept;
  outcome.bytes = account_.bytes;
  outcome.bytes.final = bytes();
  outcome.bytes.read = mean_read_bytes();
  const bool evicted = outcome.evicted_while_decoding = evicted_after_context();
  outcome.kept_hash = evicted ? held(next_position(), kept.hash()).hash().hex() : kept.hash().hex();
  // A press that acts only while decoding is measured by what it has left of the context.
  if (evicted && std::ranges::all_of(kept.layers(), &KeptLayer::is_whole)) {
    report_shares(held(context_tokens()), evidence, outcome);
  } else {
    report_shares(kept, evidence, outcome);
  }

  const model::RopeSpec& rope = memories_.front()->spec().rope;
  if (rope.at_length(context_tokens()) != rope.at_length(next_position())) {
    outcome.warnings.emplace_back(
        "the sequence passed LongRoPE's switch after the context, whose keys keep the short "
        "frequencies, as in kvpress");
  }
  for (const auto& memory : memories_) memory->report(outcome);
  if (!details) return;
  outcome.kept = (account_.kept_at_turn ? *account_.kept_at_turn : kept).positions();
  outcome.final_kept = held(next_position()).positions();
}

}  // namespace kvbench::engine
