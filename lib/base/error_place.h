#pragma once

#include <string_view>

#include "base/errors.h"

namespace kvbench {

// Calls the function. If it throws InputError, the message gains `place` and a colon at its start.
decltype(auto) at_place(std::string_view place, const auto& function) {
  try {
    return function();
  } catch (const InputError& error) {
    throw InputError("{}: {}", place, error.what());
  }
}

}  // namespace kvbench
