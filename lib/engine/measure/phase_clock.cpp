#include "engine/measure/phase_clock.h"

#include <chrono>

namespace kvbench::engine {
namespace {

double seconds_once_idle(std::span<const at::Device> devices) {
  // Reading a number back waits for all that was launched before it.
  for (const at::Device device : devices) {
    if (!device.is_cpu()) at::zeros({1}, at::device(device)).item<float>();
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

PhaseClock::PhaseClock(PhaseSeconds* account, std::span<const at::Device> devices)
    : account_(account),
      devices_(devices),
      last_(account == nullptr ? 0 : seconds_once_idle(devices)) {}

double PhaseClock::lap(Phase phase) {
  if (account_ == nullptr) return 0;
  const double start = std::exchange(last_, seconds_once_idle(devices_));
  account_->*phase += last_ - start;
  return last_ - start;
}

void PhaseClock::charge(Phase phase, const Work& work) {
  lap(&PhaseSeconds::prefill);
  work();
  lap(phase);
}

void PhaseClock::observe(presses::LayerView& layer, const Work& work) {
  // The model has no use for the last layer's attention, so all of that is the press's.
  if (account_ == nullptr || layer.place().index + 1 == layer.place().layers) {
    score(work);
    return;
  }
  lap(&PhaseSeconds::prefill);
  const presses::LayerView::Statistics expected = layer.wanted();
  layer.expect({});
  // Weak, so that a pass that is replaced is freed as usual.
  const c10::weak_intrusive_ptr plain(layer.attention().output.getIntrusivePtr());
  layer.expect(expected);
  const double plain_seconds = lap(&PhaseSeconds::prefill);
  score(work);
  if (!plain.expired()) return;
  account_->scoring -= plain_seconds;
  account_->repeated += plain_seconds;
}

}  // namespace kvbench::engine
