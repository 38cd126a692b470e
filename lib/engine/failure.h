#pragma once

#include <c10/util/Exception.h>

#include <string>

#include "base/errors.h"

namespace kvbench {

// Runs a press's code unless `error` is set. A fault there costs one cell, not the study.
template <typename Work>
void unless_failed(std::string& error, const Work& work) {
  if (!error.empty()) return;
  try {
    work();
  } catch (const Interrupted&) {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    throw;  // the whole wave's fault
  } catch (const Error& fault) {
    error = fault.what();
  } catch (const c10::Error& fault) {
    error = fault.what_without_backtrace();
  }
}

}  // namespace kvbench
