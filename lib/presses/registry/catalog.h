#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "presses/core/budget.h"
#include "presses/registry/rules.h"

namespace kvbench::model {
struct Manifest;
}

// The presses as the command line and the config see them. This header needs no tensors.
namespace kvbench::presses {

class Press;

// A press with its parameters set.
struct ConfiguredPress {
  std::shared_ptr<const Press> press;
  std::string spec;          // the canonical call, which has no spaces or default values
  uint64_t revision = 0;     // changes when this press or one inside it is corrected
  bool takes_budget = true;  // false if it sets its own ratio, which makes it one cell
  bool evicts_while_decoding = false;
  bool renumbers_positions = false;     // If so, it may run past the model's context limit.
  bool reads_question = false;          // If so, it cannot run under question_hidden.
  std::vector<std::string> warnings{};  // about the press itself, to be shown once
  std::string call{};  // the spec with absolute paths, which is valid in any folder
  Waivers waived{};
  std::string keeps_fewer{};             // see PressInfo
  int64_t corrections_on_unpressed = 0;  // see revision_on
  std::vector<std::filesystem::path> scripts{};
  // Every parameter, as the text of a flat JSON object. Those of an inner press have keys such as
  // "press.window_size", or "presses.0.window_size" if it is in a list.
  std::string params{};
};

// `spec` is a call such as "adakv(snapkv(window_size=32))", or an object with "name" and
// parameters. Paths in it start at `folder`. Throws InputError.
ConfiguredPress configure_press(const Json& spec, const std::filesystem::path& folder = {});
ConfiguredPress parse_press(std::string_view call);
// The press that compresses nothing.
inline ConfiguredPress keeping_all() { return parse_press("none"); }

// The press's revision, with the corrections that matter only on such a model.
uint64_t revision_on(const model::Manifest& model, const ConfiguredPress& press);

// Throws InputError if the press can run on no sample with this model and budget.
void check_press(const ConfiguredPress& press, const model::Manifest& model, const Budget& budget);

// An array, by name, of {name, summary, source, takes_budget, departures: [text], example,
// waives: {rule: reason}, parameters: [{name, accepts, default, required, help}]}.
Json describe_presses();

}  // namespace kvbench::presses
