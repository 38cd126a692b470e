#include "engine/memory/kept_set.h"

#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>

#include "kernels/attention.h"
#include "kernels/rows.h"

namespace kvbench::engine {
namespace {

// This bounds the memory that a GPU needs to pack flags.
constexpr int64_t kMostPackedFlags = int64_t{1} << 27U;

bool bit_at(std::string_view bits, int64_t index) {
  return (bits[index / 8] >> (index % 8) & 1) != 0;
}

int64_t count_bits(std::string_view bits, int64_t first, int64_t end) {
  int64_t count = 0;
  for (; first < end && first % 8 != 0; ++first) count += bit_at(bits, first) ? 1 : 0;
  for (uint64_t word = 0; first + 64 <= end; first += 64) {
    std::memcpy(&word, &bits[first / 8], sizeof word);
    count += std::popcount(word);
  }
  for (; first < end; ++first) count += bit_at(bits, first) ? 1 : 0;
  return count;
}

// kernels::pack_flags for tensors on one GPU. Each starts a new byte of the result.
Tensor pack_on_device(std::span<const Tensor> all) {
  std::vector<Tensor> parts;
  Tensor padding;
  for (const Tensor& flags : all) {
    parts.push_back(flags.flatten());
    if (flags.numel() % 8 == 0) continue;
    if (!padding.defined()) padding = flags.new_zeros({8});
    parts.push_back(padding.slice(0, flags.numel() % 8));
  }
  const Tensor weights =
      to_tensor(std::vector<uint8_t>{1, 2, 4, 8, 16, 32, 64, 128}, all[0].device());
  return at::cat(parts).view(at::kByte).view({-1, 8}).mul_(weights).sum(1, false, at::kByte);
}

}  // namespace

KeptLayer::KeptLayer(const Tensor& kept, const model::LayerSpec& spec)
    : KeptLayer({kept, &spec}, to_tensor(kernels::pack_flags(kept)), kept.contiguous()) {}

KeptLayer::KeptLayer(const Source& source, Tensor bits, Tensor own_mask)
    : tokens_(source.kept.size(1)),
      expired_(source.spec->expired_before(tokens_)),
      bits_(std::move(bits)),
      flags_(own_mask.is_cpu() ? own_mask : Tensor()) {
  for (int64_t head = 0; head < source.kept.size(0); ++head) {
    counts_.push_back(count_bits(this->bits(), head * tokens_, (head + 1) * tokens_));
  }
  if (expired_ > 0) {
    mask_ = kernels::make_mask(visible_flags(), own_mask.device());
  } else if (!is_whole()) {
    mask_ = std::move(own_mask);
  }
}

std::vector<KeptLayer> KeptLayer::from_all(std::span<const Source> sources) {
  std::vector<std::optional<KeptLayer>> made(sources.size());
  std::map<at::DeviceIndex, std::vector<size_t>> by_gpu;
  for (size_t index = 0; index < sources.size(); ++index) {
    const auto& [kept, spec] = sources[index];
    if (kept.is_cpu()) {
      made[index].emplace(kept, *spec);
    } else {
      by_gpu[kept.device().index()].push_back(index);
    }
  }
  for (const auto& [gpu, indices] : by_gpu) {
    for (size_t next = 0; next < indices.size();) {
      std::vector<Tensor> group;
      for (int64_t size = 0; size < kMostPackedFlags && next + group.size() < indices.size();) {
        size += group.emplace_back(sources[indices[next + group.size()]].kept).numel();
      }
      const Tensor masks = pack_on_device(group);
      const Tensor bits = masks.cpu();
      int64_t start = 0;
      for (const Tensor& flags : group) {
        const size_t index = indices[next++];
        const int64_t bytes = (flags.numel() + 7) / 8;
        made[index] =
            KeptLayer(sources[index], bits.narrow(0, start, bytes), masks.narrow(0, start, bytes));
        start += bytes;
      }
    }
  }
  std::vector<KeptLayer> layers;
  layers.reserve(made.size());
  for (std::optional<KeptLayer>& layer : made) layers.push_back(std::move(layer).value());
  return layers;
}

std::string_view KeptLayer::bits() const {
  return {static_cast<const char*>(bits_.const_data_ptr()), bits_.nbytes()};
}

Tensor KeptLayer::flags() const {
  if (flags_.defined()) return flags_;
  Tensor flags = at::empty({std::ssize(counts_), tokens_}, at::kBool);
  const std::string_view packed = bits();
  int64_t index = 0;
  for (bool& flag : std::span(flags.data_ptr<bool>(), flags.numel()))
    flag = bit_at(packed, index++);
  return flags;
}

Tensor KeptLayer::visible_flags() const {
  if (expired_ == 0) return flags();
  Tensor visible = flags().clone();
  visible.slice(1, 0, expired_).fill_(false);
  return visible;
}

int64_t KeptLayer::entries() const { return std::reduce(counts_.begin(), counts_.end()); }

int64_t KeptLayer::entries_from(int64_t position) const {
  // This runs at every step, and most layers with a sliding window are whole.
  if (position == 0) return entries();
  if (is_whole()) return std::ssize(counts_) * std::max<int64_t>(0, tokens_ - position);
  int64_t count = 0;
  for (int64_t head = 0; head < std::ssize(counts_); ++head) {
    count += count_bits(bits(), head * tokens_ + position, (head + 1) * tokens_);
  }
  return count;
}

double KeptLayer::share_of(std::span<const int32_t> positions) const {
  const std::string_view packed = bits();
  double kept = 0;
  for (const int32_t position : positions) {
    TORCH_CHECK(position >= 0 && position < tokens_, "position ", position,
                " is not in the context");
    for (int64_t head = 0; head < std::ssize(counts_); ++head) {
      kept += bit_at(packed, head * tokens_ + position) ? 1 : 0;
    }
  }
  return kept / static_cast<double>(counts_.size() * positions.size());
}

KeptSet::KeptSet(std::vector<KeptLayer> layers, Hasher before)
    : layers_(std::move(layers)), hash_(before) {
  for (const KeptLayer& layer : layers_) hash_.add(layer.bits());
}

std::vector<KeptSet> KeptSet::from_all(std::vector<std::vector<KeptLayer>> all) {
  std::vector<KeptSet> sets;
  for (size_t first = 0; first < all.size(); first += Hasher::kLanes) {
    const size_t count = std::min(Hasher::kLanes, all.size() - first);
    std::array<Hasher, Hasher::kLanes> hashes;
    for (size_t layer = 0; layer < all[first].size(); ++layer) {
      std::array<const char*, Hasher::kLanes> texts{};
      const size_t length = all[first][layer].bits().size();
      bool is_even = true;
      for (size_t lane = 0; lane < Hasher::kLanes; ++lane) {
        const std::string_view bits = all[first + lane % count].at(layer).bits();
        texts.at(lane) = bits.data();
        is_even &= bits.size() == length;
      }
      if (is_even) {
        Hasher::add_side_by_side(hashes, texts, length);
        continue;
      }
      for (size_t lane = 0; lane < count; ++lane)
        hashes.at(lane).add(all[first + lane][layer].bits());
    }
    for (size_t lane = 0; lane < count; ++lane) {
      sets.emplace_back(std::vector<KeptLayer>(), hashes.at(lane)).layers_ =
          std::move(all[first + lane]);
    }
  }
  return sets;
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
