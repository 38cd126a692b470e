#pragma once

#include <string_view>
#include <vector>

#include "base/json_fwd.h"

// The names that kvpress has besides those of our presses: its presets, and what we leave out.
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
// Finds a preset by its name, which includes the prefix. Throws InputError.
const Preset& find_preset(std::string_view name);

// Takes an object whose "name" is a preset's, and returns that preset's call as an object, with the
// given arguments added. Throws InputError.
Json expand_preset(Json given);

// Throws InputError with the reason if kvpress has that name and we leave it out.
void refuse_if_left_out(std::string_view name);

}  // namespace kvbench::presses
