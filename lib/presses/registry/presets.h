#pragma once

#include <string_view>
#include <vector>

#include "base/json_fwd.h"

// The names of kvpress that are no press of ours: its presets, and what is left out.
namespace kvbench::presses {

constexpr std::string_view kPresetPrefix = "kvpress.";

// An entry of the registry of kvpress's evaluation.
struct Preset {
  std::string_view name;  // after the prefix
  std::string_view call;
  std::string_view required{};  // a parameter that the evaluation makes its user set
  std::string_view owner{};     // JSON pointer to the press that takes arguments, if an inner one
};

const std::vector<Preset>& kvpress_presets();
// By its name with the prefix. Throws InputError.
const Preset& find_preset(std::string_view name);

// From an object whose "name" has the prefix: the preset's call as an object, with the given
// arguments added. Throws InputError.
Json expand_preset(Json given);

// Throws InputError with the reason if kvpress has that name and we leave it out.
void refuse_if_left_out(std::string_view name);

}  // namespace kvbench::presses
