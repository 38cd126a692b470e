#pragma once

#include <optional>

#include "engine/engine.h"

namespace kvbench::engine {

// One answer of a cell that ran alone, with its times in seconds.
struct TimedAnswer {
  Outcome outcome;
  PhaseSeconds phases;
  // The time from the compressed context to the first new token. A chunked prefill takes the
  // question in the same way as its last chunks, so there this is counted as part of the prefill.
  std::optional<double> question;
};

// The job has one request with one cell, and needs no on_outcome. Diagnostics are left out.
TimedAnswer time_alone(const model::Model& model, EngineOptions options, Job job);

}  // namespace kvbench::engine
