#pragma once

#include <string>

namespace kvbench {

// docs/press-reference.md: every press and preset, from their declarations.
std::string press_reference();

}  // namespace kvbench
