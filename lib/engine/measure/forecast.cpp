#include "engine/measure/forecast.h"

#include "base/stopwatch.h"
#include "kernels/device.h"
#include "model/model.h"

namespace kvbench::engine {
namespace {

// The last layer does less than the others, so a probe needs one before it.
constexpr int64_t kShallowLayers = 2;
constexpr int64_t kLeastSteps = 8;
constexpr int64_t kStepsForEachProbed = 8;
constexpr int kMostRounds = 5;

int64_t steps_of(const Request& query) {
  return (query.decoding.continuation.empty() ? query.decoding.max_new_tokens
                                              : std::ssize(query.decoding.continuation)) -
         1;
}

int64_t probed_steps(const Request& query) {
  return std::min(steps_of(query), std::max(kLeastSteps, steps_of(query) / kStepsForEachProbed));
}

// The limit itself stays, since the engine plans its waves by it.
void cut_short(Request& query) {
  const size_t tokens = probed_steps(query) + 1;
  if (!query.decoding.continuation.empty()) query.decoding.continuation.resize(tokens);
  query.decoding.ignore_eos = true;
  query.decoding.stop = [tokens](std::span<const Token> answer) { return answer.size() >= tokens; };
}

// Runs jobs, and tells the time in which some answer was being decoded from the rest.
class TimedEngine {
 public:
  TimedEngine(const model::Model& model, const EngineOptions& options) : engine_(model, options) {}

  void submit(Job job) {
    // The answer that diagnostics compare with has no outcome, and shows only here.
    for (Request& query : job.requests) {
      query.decoding.stop = [this,
                             stop = std::move(query.decoding.stop)](std::span<const Token> answer) {
        note_decoding(answer.size() > 1 ? kInfinity : 0);
        return stop && stop(answer);
      };
    }
    job.on_outcome = [this](size_t /*query*/, size_t /*cell*/, const Outcome& outcome) {
      note_decoding(outcome.decode_seconds);
      if (outcome.error.empty()) {
        has_answered_ = true;
      } else {
        times_.error = outcome.error;
      }
    };
    engine_.submit(std::move(job));
  }

  [[nodiscard]] bool has_answered() const { return has_answered_ || !times_.error.empty(); }
  [[nodiscard]] int64_t claimed_bytes() const { return engine_.most_claimed_bytes(); }

  Forecast finish() {
    engine_.flush();
    times_.prompt_seconds = watch_.seconds() - times_.decode_seconds;
    return times_;
  }

 private:
  // Decoding has gone on for that long, of which some may have been noted already.
  void note_decoding(double seconds) {
    const double before = std::exchange(noted_, watch_.seconds());
    times_.decode_seconds += std::min(seconds, noted_ - before);
  }

  Engine engine_;
  Stopwatch watch_;
  double noted_ = 0;
  bool has_answered_ = false;
  Forecast times_;
};

// The model's first layers, with a memory limit that gives the waves of the whole model.
struct Probe {
  Probe(const model::Model& whole, const EngineOptions& whole_options, int64_t layers)
      : model(whole.first_layers(layers)), options(whole_options) {
    const int64_t limit = options.memory_limit > 0
                              ? options.memory_limit
                              : kernels::usual_memory_limit(whole.options().device());
    options.memory_limit = std::max<int64_t>(1, limit / whole.layers() * model.layers());
  }

  // Keeps the least times, which are free of warming up.
  void run(const std::vector<Job>& jobs) {
    TimedEngine engine(model, options);
    for (const Job& job : jobs) engine.submit(job);
    note(engine);
  }

  void note(TimedEngine& engine) {
    const Forecast times = engine.finish();
    prompt_seconds = std::min(prompt_seconds, times.prompt_seconds);
    decode_seconds = std::min(decode_seconds, times.decode_seconds);
    claimed_bytes = engine.claimed_bytes();
    error = times.error;
  }

  model::Model model;
  EngineOptions options;
  double prompt_seconds = kInfinity;
  double decode_seconds = kInfinity;
  int64_t claimed_bytes = 0;
  std::string error;
};

// Up to the first pressed layer: 1, or 6 for a model that presses every sixth.
int64_t period_of(const model::Model& model) {
  const std::vector<model::LayerSpec>& layers = model.manifest().layers;
  return std::ranges::find_if(layers, &model::LayerSpec::pressed) - layers.begin() + 1;
}

// A fifth of the model, since fewer layers run from the processor's cache and seem too fast. It is
// rounded to whole periods, so that it has the model's share of pressed layers.
int64_t layers_between_probes(const model::Model& model) {
  const int64_t period = period_of(model);
  return std::max(period, std::max<int64_t>(model.layers() / 5, 2) / period * period);
}

double share_of_steps_probed(const std::vector<Job>& jobs) {
  double probed = 0;
  double all = 0;
  for (const Job& job : jobs) {
    for (const Request& query : job.requests) {
      probed += static_cast<double>(probed_steps(query) * std::ssize(query.cells));
      all += static_cast<double>(steps_of(query) * std::ssize(query.cells));
    }
  }
  return all > 0 ? probed / all : 1;
}

}  // namespace

Forecast forecast_wave(const model::Model& model, const EngineOptions& options,
                       const JobSource& source, double least_seconds) {
  const Stopwatch watch;
  // A press that compares layers needs at least one.
  const int64_t shallow_layers = std::max(kShallowLayers, period_of(model));
  Probe shallow(model, options, shallow_layers);
  Probe deep(model, options, shallow_layers + layers_between_probes(model));
  Forecast forecast;
  std::vector<Job> whole;
  std::vector<Job> jobs;
  for (TimedEngine engine(shallow.model, shallow.options);; ++forecast.contexts) {
    const std::vector<Job> next = engine.has_answered() ? std::vector<Job>{} : source();
    if (next.empty()) {
      shallow.note(engine);
      break;
    }
    for (const Job& job : next) {
      whole.push_back(job);
      std::ranges::for_each(jobs.emplace_back(job).requests, cut_short);
      engine.submit(jobs.back());
    }
  }
  deep.run(jobs);
  for (int round = 1; round < kMostRounds && watch.seconds() < least_seconds; ++round) {
    shallow.run(jobs);
    deep.run(jobs);
  }

  const int64_t probed = deep.model.layers();
  const int64_t others = model.layers() - probed;
  const auto extended = [&](double Probe::* seconds) {
    if (others == 0) return deep.*seconds;
    const double a_layer =
        (deep.*seconds - shallow.*seconds) / static_cast<double>(probed - shallow_layers);
    return deep.*seconds + (std::max(0.0, a_layer) * static_cast<double>(others));
  };
  forecast.prompt_seconds = extended(&Probe::prompt_seconds);
  forecast.decode_seconds = extended(&Probe::decode_seconds) / share_of_steps_probed(whole);
  forecast.bytes_not_probed = deep.claimed_bytes / probed * others;
  forecast.error = deep.error;
  return forecast;
}

Forecast measure_jobs(const model::Model& model, const EngineOptions& options,
                      const JobSource& source) {
  TimedEngine engine(model, options);
  int64_t contexts = 0;
  for (std::vector<Job> jobs; !(jobs = source()).empty(); ++contexts) {
    for (Job& job : jobs) engine.submit(std::move(job));
  }
  Forecast times = engine.finish();
  times.contexts = contexts;
  return times;
}

}  // namespace kvbench::engine
