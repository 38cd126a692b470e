#pragma once

#include "presses/pressed.h"

// For the tests that loop over the registry.
namespace kvbench::presses {

// Each press by its bare name, or with listed arguments if it needs some or has defaults too large
// for short contexts. A new press joins these tests by being registered.
std::vector<std::string> every_press();

std::vector<Stream> two_layers(int length);
// Takes the rest of the stream, and requires finite outputs and heads that are never empty.
void finish(Pressed& pressed, int end);

// Why a config with this press is refused, for a model of 30 layers; "" if it is not.
std::string refusal(std::string_view call, const Budget& budget = {.ratio = 0.5});
// Whether a press says that the context or the budget is too short for it.
bool is_about_length(const std::string& error);

}  // namespace kvbench::presses
