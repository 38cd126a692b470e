#include "presses/decode/periodic_press.h"

namespace kvbench::presses {
namespace {

struct RatioDecoding : PeriodicPress {
  std::optional<double> target_compression_ratio;

  void declare(PressParams& params) override {
    PeriodicPress::declare(params);
    params.add("target_compression_ratio", target_compression_ratio, kBelowOne,
               "The share that is evicted. By default it is the cell's ratio. If it is given, the "
               "press takes no budget.");
  }

  void describe(Parts& parts) const override {
    PeriodicPress::describe(parts);
    parts.takes_budget = !target_compression_ratio;
  }

  [[nodiscard]] int64_t target(const Budget& budget, int64_t /*context_tokens*/,
                               int64_t seen) const override {
    const Budget own{.ratio = target_compression_ratio};
    return (target_compression_ratio ? own : budget).capacity(seen);
  }
};

const RegisterPress<RatioDecoding> kRatioDecoding{
    {.name = "ratio_decoding",
     .summary = "Cuts the cache to a share of all tokens seen every few passes, with any scorer.",
     .source = "kvpress's CompressionRatioDecodingPress",
     .departures = {"Without target_compression_ratio the target is the cell's budget, not 0.5.",
                    "The kept entries stay in order of position, and adakv really frees entries."},
     .example = "ratio_decoding(keydiff, compression_interval=4)"}};

}  // namespace
}  // namespace kvbench::presses
