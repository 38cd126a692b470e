#pragma once

#include <c10/util/Exception.h>

#include <string>

#include "base/errors.h"
#include "kernels/device.h"

namespace kvbench::engine {

// Runs a press's code unless `error` is set. A fault there costs one cell, not the study.
// A fault of the device is passed on, for the engine to halve the batch or end the run.
template <typename Work>
void unless_failed(std::string& error, const Work& work) {
  if (!error.empty()) return;
  try {
    work();
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& fault) {
    if (kernels::is_device_fault(fault)) throw;
    error = fault.what();
  } catch (const c10::Error& fault) {
    if (kernels::is_device_fault(fault)) throw;
    error = fault.what_without_backtrace();
  }
}

}  // namespace kvbench::engine
