#pragma once

#include <string>

namespace kvbench::presses {

// docs/press-reference.md: every press and preset, from their declarations.
std::string press_reference();

}  // namespace kvbench::presses
