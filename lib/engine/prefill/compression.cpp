#include "engine/prefill/compression.h"

#include <cmath>
#include <map>

#include "engine/failure.h"
#include "presses/core/standing.h"
#include "presses/decode/turn_eviction.h"

namespace kvbench::engine {
namespace {

// Puts the positions into each head. Unless it `adds` them, they replace the least valued entries.
void put_back(presses::Selection& selection, std::span<const int32_t> positions, bool adds) {
  const Tensor& kept = selection.kept;
  const int64_t tokens = kept.size(1);
  Tensor wanted = to_tensor(positions, kept.device()).to(at::kLong);
  wanted = wanted.masked_select(wanted.lt(tokens));
  const Tensor standing = presses::standing_of(selection).index_fill(1, wanted, 2 * tokens);
  const Tensor counts = kept.sum(1, /*keepdim=*/true).add(adds ? wanted.numel() : 0);
  selection.kept = presses::rank_descending(standing).lt(counts);
}

// Whether a layer evicts to a budget, and has no policy of its own that can cut between turns.
bool needs_turn_eviction(const presses::Selection& selection, const presses::Parts& parts,
                         bool exceeds_budget) {
  if (!parts.takes_budget || parts.low_rank) return false;
  if (selection.policy) return parts.policy.value_or(presses::PolicyInfo{}).ends_with_context;
  // A reader's budget never evicts, however long the dialogue gets.
  return (!exceeds_budget && !parts.reader) || !selection.kept.all().item<bool>();
}

// Moves what Parts::reconcile may read or replace.
void move_selection(presses::Selection& selection, at::Device device) {
  for (Tensor* tensor : {&selection.kept, &selection.ranks, &selection.scores}) {
    if (tensor->defined()) *tensor = tensor->to(device);
  }
}

}  // namespace

Compression::Compression(Cell cell, CompressionOptions options, std::span<const Token> context)
    : cell_(std::move(cell)),
      parts_(cell_.press.press->parts()),
      options_(std::move(options)),
      context_(context),
      budget_(cell_.budget) {
  if (!parts_.protects) options_.protected_positions = {};
  if (parts_.takes_budget && !options_.protected_positions.empty()) share_budget();
}

void Compression::share_budget() {
  const int64_t tokens = std::ssize(context_);
  const int64_t capacity = budget_.capacity(tokens);
  const int64_t left = capacity - std::ssize(options_.protected_positions);
  if (capacity >= tokens && !cell_.press.evicts_while_decoding) return;
  if (left < 1) {
    error_ = fmt::format("the {} protected tokens leave nothing of the budget of {}",
                         options_.protected_positions.size(), capacity);
  } else if (budget_.tokens) {
    budget_.tokens = left;
  } else {
    // The half keeps the count from being rounded down.
    budget_.ratio = 1 - (static_cast<double>(left) + 0.5) / static_cast<double>(tokens);
  }
}

presses::ChunkedPrefill Compression::chunks(const model::Manifest& model, int64_t tokens) const {
  if (!parts_.chunked_prefill) return {.first_tokens = tokens};
  presses::ChunkedPrefill chunks = parts_.chunked_prefill(model, tokens, budget_);
  // Protected entries are set apart only once, so all of them must be among the first tokens.
  const auto& positions = options_.protected_positions;
  const int64_t least = positions.empty() ? 0 : positions.back() + 1;
  chunks.first_tokens = std::clamp(chunks.first_tokens, least, tokens);
  return chunks;
}

void Compression::finalize(size_t layer) {
  presses::Selection& selection = selections_[layer];
  const int64_t tokens = std::ssize(context_);
  const int64_t count = cell_.budget.kept(tokens);
  const bool recompresses = options_.recompress && places_[layer].spec->pressed &&
                            needs_turn_eviction(selection, parts_, count < tokens);
  if (!options_.restored.empty()) put_back(selection, options_.restored, /*adds=*/false);
  if (const auto& positions = options_.protected_positions; !positions.empty()) {
    if (parts_.takes_budget || selection.policy) {
      put_back(selection, positions, /*adds=*/true);
    } else {
      const Tensor columns = to_tensor(positions, selection.kept.device()).to(at::kLong);
      selection.kept = selection.kept.index_fill(1, columns, 1);
    }
  }
  if (recompresses) {
    const int64_t room = cell_.budget.capacity(tokens) - count;
    presses::evict_between_turns(selection, places_[layer], context_, room);
  }
  selection.ranks.reset();
  selection.scores.reset();
}

void Compression::reconcile() {
  std::vector<presses::Selection> pressed;
  for (size_t layer = 0; layer < places_.size(); ++layer) {
    if (places_[layer].spec->pressed) pressed.push_back(std::move(selections_[layer]));
  }
  // The layers may lie on several GPUs, and are compared on one.
  std::vector<at::Device> devices;
  for (presses::Selection& selection : pressed) {
    devices.push_back(selection.kept.device());
    move_selection(selection, devices[0]);
  }
  parts_.reconcile(pressed, budget_);
  for (size_t index = 0; index < pressed.size(); ++index) {
    pressed[index].scores.reset();
    move_selection(pressed[index], devices[index]);
  }
  for (size_t layer = 0, next = 0; layer < places_.size(); ++layer) {
    if (places_[layer].spec->pressed) selections_[layer] = std::move(pressed[next++]);
  }
}

void Compression::observe(presses::LayerView& layer) {
  unless_failed(error_, [&] {
    const model::LayerSpec* spec = places_.emplace_back(layer.place()).spec;
    selections_.push_back(spec->pressed ? cell_.press.press->select(layer, budget_)
                                        : presses::keep_all(layer));
    has_seen_all_ = std::ssize(selections_) == layer.place().layers;
    if (parts_.reconcile) {
      if (!has_seen_all_) return;
      reconcile();
    }
    while (decided_layers_ < selections_.size()) finalize(decided_layers_++);
  });
}

void Compression::observe(std::span<Compression* const> all, presses::LayerView& layer) {
  std::vector<std::pair<const presses::Scorer*, presses::Budget>> wanted;
  for (const Compression* one : all) {
    const bool evicts = one->budget_.kept(layer.tokens()) < layer.tokens();
    if (one->parts_.scorer != nullptr && evicts && one->error_.empty()) {
      wanted.emplace_back(one->parts_.scorer, one->budget_);
    }
  }
  if (!layer.device().is_cpu() && layer.place().spec->pressed) layer.rank_ahead(wanted);
  for (Compression* one : all) {
    // Ranks are valid whatever the scores are. A press that computes with scores must check first.
    layer.defer_checks(one->parts_.scorer != nullptr ? &one->unchecked_ : nullptr);
    one->observe(layer);
  }
  layer.defer_checks(nullptr);
}

void Compression::check_scores(std::span<Compression* const> all) {
  std::map<at::DeviceIndex, std::vector<Tensor>> by_device;
  for (const Compression* one : all) {
    for (const auto& [largest, error] : one->unchecked_) {
      by_device[largest.device().index()].push_back(largest);
    }
  }
  std::map<at::DeviceIndex, std::vector<double>> read;
  for (auto& [device, largest] : by_device) {
    std::ranges::reverse(largest);
    read[device] = to_vector<double>(at::cat(largest));
  }
  for (Compression* one : all) {
    bool has_nan = false;
    for (const auto& [largest, error] : std::exchange(one->unchecked_, {})) {
      std::vector<double>& left = read[largest.device().index()];
      if (std::isnan(left.back()) && !std::exchange(has_nan, true)) one->error_ = error;
      left.pop_back();
    }
  }
}

void Compression::settle(std::span<Compression* const> all) {
  check_scores(all);
  std::vector<KeptLayer::Source> sources;
  std::vector<Compression*> owners;
  for (Compression* one : all) {
    if (!one->error_.empty()) continue;
    for (size_t layer = one->kept_layers_.size(); layer < one->decided_layers_; ++layer) {
      sources.push_back(
          {std::exchange(one->selections_[layer].kept, {}), one->places_[layer].spec});
      owners.push_back(one);
    }
  }
  std::vector<KeptLayer> layers = KeptLayer::from_all(sources);
  for (size_t i = 0; i < layers.size(); ++i)
    owners[i]->kept_layers_.push_back(std::move(layers[i]));

  std::vector<Compression*> finished;
  std::vector<std::vector<KeptLayer>> whole;
  for (Compression* one : all) {
    if (!one->has_seen_all_ || !one->error_.empty()) continue;
    finished.push_back(one);
    whole.push_back(one->kept_layers_);
  }
  std::vector<KeptSet> sets = KeptSet::from_all(std::move(whole));
  for (size_t i = 0; i < sets.size(); ++i)
    finished[i]->kept_ = std::make_shared<KeptSet>(std::move(sets[i]));
}

PressedLayer Compression::settled_layer(size_t layer,
                                        std::shared_ptr<const cache::RaggedCache> full) const {
  return {std::move(full), selections_[layer], kept_layers_[layer], *places_[layer].spec,
          options_.protected_positions};
}

void Compression::add_memories(FullLayers& full, bool compacts, int64_t planned_tokens,
                               Memories& memories) const {
  for (size_t layer = memories.size(); layer < kept_layers_.size(); ++layer) {
    memories.push_back(
        make_memory(settled_layer(layer, std::move(full[layer])), compacts, planned_tokens));
  }
}

SequenceCache Compression::cache_of(const model::Model& model, Memories memories,
                                    int64_t context_tokens) const {
  SequenceCache cache(model, std::move(memories), kept_, context_tokens,
                      parts_.reconcile != nullptr);
  if (parts_.low_rank) cache.add_full_cache_to_peak();
  return cache;
}

Outcome Compression::notes() const {
  Outcome outcome;
  if (cell_.budget.is_in_bytes()) {
    outcome.metrics["budget_entries"] = static_cast<double>(cell_.budget.tokens.value_or(0));
  }
  if (parts_.protects && options_.protected_positions.empty()) {
    outcome.warnings.emplace_back(
        "nothing is protected, since what was prefilled has no system turn and no marked piece");
  }
  for (const presses::Selection& selection : selections_) {
    for (const auto& [name, value] : selection.metrics)
      outcome.layer_metrics[name].push_back(value);
    outcome.warn(selection.warnings);
  }
  return outcome;
}

std::optional<uint64_t> Compression::signature() const {
  if (!kept_ || cell_.budget.is_in_bytes() ||
      !std::ranges::all_of(selections_, &presses::Selection::only_evicts))
    return std::nullopt;
  // A press that spans layers has another peak of memory.
  return Hasher(kept_->hash()).add(parts_.reconcile ? 1 : 0).value();
}

int64_t Compression::private_entries() const {
  int64_t entries = 0;
  for (size_t layer = 0; layer < kept_layers_.size(); ++layer) {
    if (selections_[layer].copies_entries()) entries += kept_layers_[layer].entries();
  }
  return entries;
}

Compression Compression::evictions_only() const {
  Compression plain = *this;
  for (presses::Selection& selection : plain.selections_) {
    selection = {.policy = selection.policy, .state = selection.state, .reader = selection.reader};
  }
  return plain;
}

}  // namespace kvbench::engine
