#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// Throws InputError unless the press can select from a cache, of which only the last passes have
// their queries.
void require_cache_scorer(std::string_view parameter, const Press& press);

// Leaves the prefill alone, and every few passes runs a prefill-time press over the whole cache.
class PeriodicPress : public Press {
 public:
  void declare(PressParams& params) override;
  void validate() const override;
  void describe(Parts& parts) const override { parts.policy = PolicyInfo{.is_whole_press = true}; }
  Selection select(LayerView& layer, const Budget& budget) const override;

  // The entries that a head may keep when `seen` tokens have passed, those of the context included.
  [[nodiscard]] virtual int64_t target(const Budget& budget, int64_t context_tokens,
                                       int64_t seen) const = 0;

  [[nodiscard]] const Scorer& scorer() const { return *base_press->parts().scorer; }

  PressPtr base_press;
  int64_t compression_interval = 512;
  int64_t hidden_states_buffer_size = 256;
};

// The target is a fixed size: the cell's budget, or a parameter.
class FixedSizePress : public PeriodicPress {
 public:
  void declare(PressParams& params) override;
  void check(const model::Manifest& model, const Budget& budget) const override;
  void describe(Parts& parts) const override;
  [[nodiscard]] int64_t target(const Budget& budget, int64_t context_tokens,
                               int64_t seen) const override;

  std::optional<int64_t> target_size;
};

}  // namespace kvbench::presses
