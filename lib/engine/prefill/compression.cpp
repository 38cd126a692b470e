#include "engine/prefill/compression.h"

#include "base/hash.h"
#include "engine/failure.h"
#include "kernels/rows.h"

namespace kvbench::engine {
namespace {

// Keeps as many entries in each head, with the positions first among them.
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

}  // namespace

Compression::Compression(Cell cell, std::vector<int32_t> restored)
    : cell_(std::move(cell)),
      restored_(std::move(restored)),
      spans_layers_(cell_.press.press->traits().spans_layers) {}

void Compression::finalize(presses::Selection& selection) const {
  if (!restored_.empty()) restore(selection, restored_);
  selection.kept = selection.kept.contiguous();
  selection.ranks.reset();
  selection.scores.reset();
}

void Compression::reconcile() {
  std::vector<presses::Selection> pressed(pressed_layers_.size());
  const auto exchange = [&] {
    for (size_t i = 0; i < pressed.size(); ++i) {
      std::swap(pressed[i], selections_[pressed_layers_[i]]);
    }
  };
  exchange();
  cell_.press.press->reconcile(pressed, cell_.budget);
  exchange();
}

void Compression::observe(presses::LayerView& layer) {
  unless_failed(error_, [&] {
    const bool is_pressed = layer.place().spec->pressed;
    if (is_pressed) pressed_layers_.push_back(selections_.size());
    selections_.push_back(is_pressed ? cell_.press.press->select(layer, cell_.budget)
                                     : presses::keep_all(layer));
    if (!spans_layers_) {
      finalize(selections_.back());
    } else if (std::ssize(selections_) == layer.place().layers) {
      reconcile();
      for (presses::Selection& selection : selections_) finalize(selection);
    }
  });
}

void Compression::collect() {
  for (presses::Selection& selection : selections_) selection.kept = selection.kept.cpu();
}

std::optional<uint64_t> Compression::signature() const {
  if (std::ranges::any_of(selections_, needs_copy)) return std::nullopt;
  Hasher hasher;
  hasher.add(spans_layers_ ? 1 : 0);  // which changes the peak of memory
  for (const presses::Selection& selection : selections_) hasher.add(flags_of(selection.kept));
  return hasher.value();
}

int64_t Compression::private_entries() const {
  int64_t entries = 0;
  for (const presses::Selection& selection : selections_) {
    if (needs_copy(selection)) entries += selection.kept.count_nonzero().item<int64_t>();
  }
  return entries;
}

void add_warnings(Outcome& outcome, const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    if (std::ranges::count(outcome.warnings, warning) == 0) outcome.warnings.push_back(warning);
  }
}

std::string flags_of(const Tensor& mask) {
  const std::vector<uint8_t> bits = kernels::pack_flags(mask);
  return {bits.begin(), bits.end()};
}

}  // namespace kvbench::engine
