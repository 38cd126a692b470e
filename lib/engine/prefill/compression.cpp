#include "engine/prefill/compression.h"

#include "engine/failure.h"

namespace kvbench::engine {
namespace {

// Puts the positions into each head, which keeps as many entries as before.
void restore(presses::Selection& selection, const std::vector<int32_t>& positions) {
  const Tensor& kept = selection.kept;
  const int64_t tokens = kept.size(1);
  // A press that ranks nothing is taken to value the first few tokens, and then the newest.
  constexpr int64_t kSinks = 4;
  const Tensor age = at::arange(tokens, at::device(kept.device())).flip(0);
  const Tensor ranks =
      selection.ranks.defined() ? selection.ranks : age.masked_fill(age.ge(tokens - kSinks), 0);
  const Tensor wanted = to_tensor(positions, kept.device()).to(at::kLong);
  const Tensor worth = kept.mul(tokens).sub(ranks);
  worth.index_fill_(1, wanted.masked_select(wanted.lt(tokens)), 2 * tokens);
  selection.kept = presses::rank_descending(worth).lt(kept.sum(1, /*keepdim=*/true));
}

// Moves what Parts::reconcile may read or replace.
void move_selection(presses::Selection& selection, at::Device device) {
  for (Tensor* tensor : {&selection.kept, &selection.ranks, &selection.scores}) {
    if (tensor->defined()) *tensor = tensor->to(device);
  }
}

}  // namespace

Compression::Compression(Cell cell, std::vector<int32_t> restored)
    : cell_(std::move(cell)), parts_(cell_.press.press->parts()), restored_(std::move(restored)) {}

void Compression::finalize(presses::Selection& selection) const {
  if (!restored_.empty()) restore(selection, restored_);
  selection.ranks.reset();
  selection.scores.reset();
}

void Compression::reconcile() {
  std::vector<presses::Selection> pressed;
  for (size_t layer = 0; layer < specs_.size(); ++layer) {
    if (specs_[layer]->pressed) pressed.push_back(std::move(selections_[layer]));
  }
  // The layers may lie on several GPUs, and are compared on one.
  std::vector<at::Device> devices;
  for (presses::Selection& selection : pressed) {
    devices.push_back(selection.kept.device());
    move_selection(selection, devices[0]);
  }
  parts_.reconcile(pressed, cell_.budget);
  for (size_t index = 0; index < pressed.size(); ++index) {
    pressed[index].scores.reset();
    move_selection(pressed[index], devices[index]);
  }
  for (size_t layer = 0, next = 0; layer < specs_.size(); ++layer) {
    if (specs_[layer]->pressed) selections_[layer] = std::move(pressed[next++]);
  }
}

void Compression::observe(presses::LayerView& layer) {
  unless_failed(error_, [&] {
    const model::LayerSpec* spec = specs_.emplace_back(layer.place().spec);
    selections_.push_back(spec->pressed ? cell_.press.press->select(layer, cell_.budget)
                                        : presses::keep_all(layer));
    has_seen_all_ = std::ssize(selections_) == layer.place().layers;
    if (parts_.reconcile) {
      if (!has_seen_all_) return;
      reconcile();
    }
    while (decided_layers_ < selections_.size()) finalize(selections_[decided_layers_++]);
  });
}

void Compression::settle() {
  if (!error_.empty()) return;
  for (size_t layer = kept_layers_.size(); layer < decided_layers_; ++layer) {
    kept_layers_.emplace_back(std::exchange(selections_[layer].kept, {}), *specs_[layer]);
  }
  if (has_seen_all_) kept_ = std::make_shared<KeptSet>(kept_layers_);
}

void Compression::add_memories(FullLayers& full, bool compacts, int64_t planned_tokens,
                               Memories& memories) const {
  for (size_t layer = memories.size(); layer < kept_layers_.size(); ++layer) {
    memories.push_back(make_memory(
        {std::move(full[layer]), selections_[layer], kept_layers_[layer], *specs_[layer]}, compacts,
        planned_tokens));
  }
}

SequenceCache Compression::cache_of(const model::Model& model, Memories memories,
                                    int64_t context_tokens) const {
  return {model, std::move(memories), kept_, context_tokens, parts_.reconcile != nullptr};
}

Outcome Compression::notes() const {
  Outcome outcome;
  for (const presses::Selection& selection : selections_) {
    for (const auto& [name, value] : selection.metrics)
      outcome.layer_metrics[name].push_back(value);
    outcome.warn(selection.warnings);
  }
  return outcome;
}

std::optional<uint64_t> Compression::signature() const {
  if (!kept_ || !std::ranges::all_of(selections_, &presses::Selection::only_evicts))
    return std::nullopt;
  // A press that spans layers has another peak of memory.
  return Hasher(kept_->hash()).add(parts_.reconcile ? 1 : 0).value();
}

int64_t Compression::private_entries() const {
  int64_t entries = 0;
  for (size_t layer = 0; layer < kept_layers_.size(); ++layer) {
    if (!selections_[layer].only_evicts()) entries += kept_layers_[layer].entries();
  }
  return entries;
}

Compression Compression::evictions_only() const {
  Compression plain = *this;
  for (presses::Selection& selection : plain.selections_) {
    selection = {.policy = selection.policy, .state = selection.state};
  }
  return plain;
}

}  // namespace kvbench::engine
