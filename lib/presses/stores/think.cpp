#include "presses/core/subsets.h"
#include "presses/registry/registry.h"
#include "presses/stores/product.h"

namespace kvbench::presses {
namespace {

// Holds only some channels of the keys of equally long heads. The other channels read as 0.
class NarrowKeys final : public cache::ReadOnlyStore {
 public:
  // keys [slots, head_dim], channels int64 [heads, count]
  NarrowKeys(const Tensor& keys, const Tensor& channels)
      : narrow_(keys.unflatten(0, {channels.size(0), -1}).take_along_dim(channels.unsqueeze(1), 2)),
        channels_(channels.clone(at::MemoryFormat::Contiguous)),
        head_dim_(keys.size(1)) {}

  [[nodiscard]] Tensor read() const override {
    // Multiplying by a matrix of ones and zeros is exact, and several times faster than a scatter.
    const Tensor spread = channels_.unsqueeze(2).eq(at::arange(head_dim_, channels_.options()));
    return stored_product(narrow_, spread.to(narrow_.scalar_type())).flatten(0, 1);
  }

  [[nodiscard]] int64_t bytes() const override {
    return allocated_bytes(narrow_) + allocated_bytes(channels_);
  }

 private:
  Tensor narrow_;
  Tensor channels_;
  int64_t head_dim_;
};

cache::Coding only_channels(const Tensor& channels) {
  return [channels](const Tensor& keys, std::span<const kernels::HeadSpan> heads) {
    // A later press or a sliding window may leave the heads uneven. Their keys then stay whole.
    const bool is_even =
        std::ranges::all_of(heads, [&](auto head) { return head.length == heads[0].length; });
    return is_even ? std::make_unique<NarrowKeys>(keys, channels) : nullptr;
  };
}

struct Think : Press {
  double key_channel_compression_ratio = 0;
  int64_t window_size = 32;

  void declare(PressParams& params) override {
    params.add("key_channel_compression_ratio", key_channel_compression_ratio, kBelowOne,
               "The share of each key's channels that is dropped.");
    params.add("window_size", window_size, at_least(1),
               "The number of last tokens whose queries decide which channels are weak.");
  }

  void describe(Parts& parts) const override {
    parts.takes_budget = false;
    parts.key_channels = 1 - key_channel_compression_ratio;
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    const int64_t width = layer.stored_keys().size(2);
    const int64_t count = width - share_of(width, key_channel_compression_ratio);
    Selection selection = keep_all(layer);
    if (count == width) return selection;
    const Tensor of_queries = layer.queries().slice(2, -window_size).square().mean(2).mean(1);
    const Tensor stays = rank_descending(of_queries.mul(layer.keys().square().mean(1))).lt(count);
    selection.edits = {[stays, count](Entries& entries, const Tensor& /*kept*/) {
      entries.keys = entries.keys.mul(stays.unsqueeze(1));
      entries.read_only_store = {.keys = only_channels(indices_of(stays, count))};
    }};
    return selection;
  }
};

const RegisterPress<Think> kThink{
    {.name = "think",
     .summary = "Drops the weakest channels of the context's keys, and no token. Compare it by "
                "bytes, not by ratio.",
     .source = "arXiv 2407.21018",
     .departures = {"The channels are really freed, where kvpress sets them to 0. Each step widens "
                    "one layer's keys at a time, so decoding is no faster.",
                    "In some cases the dropped channels are stored as zeros and their bytes count: "
                    "under quantize, before a press that evicts while decoding or moves keys, and "
                    "where a later press or a sliding window leaves heads of different lengths."},
     .example = "think(key_channel_compression_ratio=0.5)"}};

}  // namespace
}  // namespace kvbench::presses
