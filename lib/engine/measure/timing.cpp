#include "engine/measure/timing.h"

#include "base/stopwatch.h"
#include "presses/core/press.h"

namespace kvbench::engine {

TimedAnswer time_alone(const model::Model& model, EngineOptions options, const Tokens& context,
                       const Request& query) {
  TimedAnswer timed;
  PhaseSeconds& phases = timed.phases;
  options.share = options.kl = options.attention_loss = false;
  options.phases = &phases;
  Engine engine(model, options);
  double seconds = 0;
  const Stopwatch watch;
  engine.submit({context, {query}, [&](size_t /*query*/, size_t /*cell*/, Outcome outcome) {
                   seconds = watch.seconds();
                   timed.outcome = std::move(outcome);
                 }});
  engine.flush();

  const double feeding = seconds - phases.prefill - phases.scoring - phases.compaction -
                         phases.repeated - timed.outcome.decode_seconds;
  if (query.cells.at(0).press.press->traits().feeds_context) {
    phases.prefill += feeding;
  } else {
    timed.question = feeding;
  }
  // What statistics add to a pass can be less than the noise between two passes.
  phases.scoring = std::max(0.0, phases.scoring);
  return timed;
}

}  // namespace kvbench::engine
