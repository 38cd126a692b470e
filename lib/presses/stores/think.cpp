#include "presses/core/subsets.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Think : Press {
  double key_channel_compression_ratio = 0;
  int64_t window_size = 32;

  void declare(PressParams& params) override {
    params.add("key_channel_compression_ratio", key_channel_compression_ratio, kBelowOne,
               "The share of each key's channels that is dropped.");
    params.add("window_size", window_size, at_least(1), "The last tokens, whose queries count.");
  }

  [[nodiscard]] PressTraits traits() const override {
    return {.takes_budget = false, .least_key_channels = 1 - key_channel_compression_ratio};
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
      entries.key_channels = indices_of(stays, count);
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
                    "They are stored as zeros, and counted, under quantize, before a press that "
                    "evicts while decoding or moves keys, and where a later press or a sliding "
                    "window leaves the heads uneven."},
     .example = "think(key_channel_compression_ratio=0.5)"}};

}  // namespace
}  // namespace kvbench::presses
