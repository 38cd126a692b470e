#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace kvbench::presses {

// The rules that every press follows, unless it declares that its source does not.
enum class Rule : uint8_t {
  kBudgetHeld,
  kNoEmptyHead,
  kFiniteLogits,
  kShortContexts,
  kOrderIndependence,
  kSharedEqualsAlone,
  kBytesAsReported,
};

constexpr std::array<std::string_view, 7> kRuleNames{
    "budget held",        "no empty head",       "finite logits",    "short contexts",
    "order independence", "shared equals alone", "bytes as reported"};

inline std::string_view name_of(Rule rule) { return kRuleNames.at(static_cast<size_t>(rule)); }

// The rules that a press does not keep, and why.
using Waivers = std::map<Rule, std::string>;

}  // namespace kvbench::presses
