#pragma once

#include <functional>
#include <span>

#include "engine/engine.h"
#include "presses/core/layer_view.h"

namespace kvbench::engine {

// Splits the time of one prefill into phases. Given no account, it only runs the work;
// otherwise it waits for the devices at each change of phase.
class PhaseClock {
 public:
  using Work = std::function<void()>;

  PhaseClock(PhaseSeconds* account, std::span<const at::Device> devices);

  // A press that looks at a layer. If it wants statistics of the attention pass, it is charged for
  // what they add to a plain pass, which is run first.
  void observe(presses::LayerView& layer, const Work& work);
  void score(const Work& work) { charge(&PhaseSeconds::scoring, work); }
  void compact(const Work& work) { charge(&PhaseSeconds::compaction, work); }
  // All time since the last of these is the model's own.
  void finish() { lap(&PhaseSeconds::prefill); }

 private:
  using Phase = double PhaseSeconds::*;

  void charge(Phase phase, const Work& work);
  double lap(Phase phase);

  PhaseSeconds* account_;
  std::span<const at::Device> devices_;
  double last_ = 0;
};

}  // namespace kvbench::engine
