#include "engine/measure/timing.h"

#include "base/stopwatch.h"
#include "presses/core/press.h"

namespace kvbench::engine {

TimedAnswer time_alone(const model::Model& model, EngineOptions options, Job job) {
  TimedAnswer timed;
  PhaseSeconds& phases = timed.phases;
  options.share = options.kl = options.attention_loss = false;
  options.phases = &phases;
  Engine engine(model, options);
  double seconds = 0;
  const bool is_chunked =
      job.requests.at(0).cells.at(0).press.press->parts().chunked_prefill != nullptr;
  const Stopwatch watch;
  job.on_outcome = [&](size_t /*request*/, size_t /*cell*/, Outcome outcome) {
    if (outcome.turn > 0) return;
    seconds = watch.seconds();
    timed.outcome = std::move(outcome);
  };
  engine.submit(std::move(job));
  engine.flush();

  const double appending = seconds - phases.prefill - phases.scoring - phases.compaction -
                           phases.repeated - timed.outcome.decode_seconds;
  if (is_chunked) {
    phases.prefill += appending;
  } else {
    timed.question = appending;
  }
  // What statistics add to a pass can be less than the noise between two passes.
  phases.scoring = std::max(0.0, phases.scoring);
  return timed;
}

}  // namespace kvbench::engine
