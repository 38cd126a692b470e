#pragma once

#include <optional>

#include "engine/engine.h"

namespace kvbench::engine {

// One answer of a cell that ran alone, with its times in seconds.
struct TimedAnswer {
  Outcome outcome;
  PhaseSeconds phases;
  // From the compressed context to the first new token. For a press that feeds its context, which
  // takes the question in the same way, this is part of the prefill.
  std::optional<double> question;
};

// The query has one cell. Diagnostics are left out.
TimedAnswer time_alone(const model::Model& model, EngineOptions options, const Tokens& context,
                       const Request& query);

}  // namespace kvbench::engine
