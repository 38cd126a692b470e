#include "presses/core/periodic_press.h"

namespace kvbench {
namespace {

struct Decoding : PeriodicPress {
  std::optional<int64_t> target_size;

  void declare(PressParams& params) override {
    PeriodicPress::declare(params);
    params.add("target_size", target_size, at_least(1),
               "Entries a head keeps. By default the cell's budget; if given, this is one cell.");
  }

  void check(const Manifest& model, const Budget& budget) const override {
    Press::check(model, target_size ? Budget{.tokens = target_size} : budget);
  }

  [[nodiscard]] PressTraits traits() const override {
    return {.takes_budget = !target_size, .evicts_while_decoding = true};
  }

  [[nodiscard]] int64_t target(const Budget& budget, int64_t context_tokens,
                               int64_t /*seen*/) const override {
    return target_size.value_or(budget.capacity(context_tokens));
  }
};

const RegisterPress<Decoding> kEntry{
    {.name = "decoding",
     .summary = "Cuts the cache to a fixed size every few passes, with any scorer.",
     .source = "kvpress's DecodingPress",
     .departures = {"Without target_size the target is the cell's budget, not 2048.",
                    "Survivors stay in order of position, so sinks, windows and blocks stay true.",
                    "Under adakv entries are really freed, and uneven heads are scored apart."}}};

}  // namespace
}  // namespace kvbench
