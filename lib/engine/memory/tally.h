#pragma once

#include "kernels/tensor.h"

namespace kvbench::engine {

// A sum whose terms may be known only to the device. Adding to it never waits for the device.
struct Tally {
  double on_host = 0;
  Tensor on_device{};  // a float64 scalar, if there is such a term; it is never written to

  void add(const Tally& other) {
    on_host += other.on_host;
    if (!other.on_device.defined()) return;
    on_device = on_device.defined() ? on_device.add(other.on_device) : other.on_device;
  }

  [[nodiscard]] Tally times(double factor) const {
    return {on_host * factor, on_device.defined() ? on_device.mul(factor) : Tensor()};
  }

  // This waits for the device.
  [[nodiscard]] double total() const {
    return on_host + (on_device.defined() ? on_device.item<double>() : 0);
  }
};

}  // namespace kvbench::engine
