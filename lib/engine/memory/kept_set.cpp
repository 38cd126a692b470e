#include "engine/memory/kept_set.h"

#include <numeric>

#include "kernels/attention.h"
#include "kernels/rows.h"

namespace kvbench::engine {

KeptLayer::KeptLayer(const Tensor& kept, const model::LayerSpec& spec)
    : flags_(kept.cpu().contiguous()),
      counts_(to_vector<int64_t>(flags_.count_nonzero(at::IntArrayRef{1}))),
      visible_flags_(flags_),
      visible_entries_(entries()) {
  if (const int64_t expired = spec.expired_before(tokens()); expired > 0) {
    visible_flags_ = flags_.clone();
    visible_flags_.slice(1, 0, expired).fill_(false);
    visible_entries_ = visible_flags_.count_nonzero().item<int64_t>();
  }
  if (visible_entries_ < flags_.numel()) mask_ = kernels::make_mask(visible_flags_, kept.device());
}

int64_t KeptLayer::entries() const { return std::reduce(counts_.begin(), counts_.end()); }

int64_t KeptLayer::entries_from(int64_t position) const {
  // This runs at every step, and most layers with a sliding window are whole.
  if (position == 0) return entries();
  if (entries() == flags_.numel())
    return flags_.size(0) * std::max<int64_t>(0, tokens() - position);
  return flags_.slice(1, position).count_nonzero().item<int64_t>();
}

KeptSet::KeptSet(std::vector<KeptLayer> layers, Hasher before)
    : layers_(std::move(layers)), hash_(before) {
  for (const KeptLayer& layer : layers_) {
    const std::vector<uint8_t> bits = kernels::pack_flags(layer.flags());
    hash_.add(std::string(bits.begin(), bits.end()));
  }
}

int64_t KeptSet::entries() const {
  int64_t total = 0;
  for (const KeptLayer& layer : layers_) total += layer.entries();
  return total;
}

KeptPositions KeptSet::positions() const {
  KeptPositions positions;
  for (const KeptLayer& layer : layers_) {
    auto& heads = positions.emplace_back();
    for (const Tensor& head : layer.flags().unbind())
      heads.push_back(to_vector<int32_t>(head.nonzero()));
  }
  return positions;
}

}  // namespace kvbench::engine
