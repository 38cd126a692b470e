#include "run/tools/bench.h"

#include <algorithm>
#include <memory>
#include <set>
#include <tuple>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/json.h"
#include "base/suggest.h"
#include "engine/measure/peak_memory.h"
#include "engine/measure/timing.h"
#include "results/folder/config_paths.h"
#include "results/folder/own_files.h"
#include "run/plan/fingerprint.h"
#include "run/plan/plan.h"
#include "run/sweep/progress.h"
#include "run/sweep/provenance.h"

namespace kvbench::run {
namespace {

// One cell on one sample, or on the first turn of a dialogue.
struct TimedCell {
  std::shared_ptr<const SampleInput> input;
  engine::Request request;
  results::Speed speed;
};

// The control no_context has no cost of its own to show.
void keep_cells(const std::vector<std::string>& wanted, std::vector<StudyCell>& cells) {
  std::erase_if(cells, std::mem_fn(&StudyCell::is_no_context));
  if (wanted.empty()) return;
  std::vector<std::string> ids(cells.size());
  std::ranges::transform(cells, ids.begin(), &StudyCell::id);
  for (const std::string& id : wanted) {
    if (std::ranges::count(ids, id) == 0) throw InputError("{}", unknown_name("cell", id, ids));
  }
  std::erase_if(cells,
                [&](const StudyCell& cell) { return std::ranges::count(wanted, cell.id) == 0; });
}

void add_timed_cells(const Plan& plan, ContextGroup group, std::vector<TimedCell>& timed_cells) {
  group.count = 1;
  const SampleInput dialogue = std::move(plan.inputs(group).front());
  SampleInput first_turn = dialogue;
  first_turn.later_turns.clear();
  const auto input = std::make_shared<const SampleInput>(std::move(first_turn));
  const model::ModelOptions& machine = plan.config().machine;
  const InputDigest digest = digest_turns(plan, group, *input).front();
  for (const StudyCell& cell : plan.config().cells) {
    if (cell.is_baseline() && plan.passes_limit(*input)) continue;
    // The entries that such a cell gets depend on all its turns, though only the first is timed.
    const bool needs_all = cell.cell.budget.is_in_bytes() && cell.cell.press.evicts_while_decoding;
    engine::Request request = plan.request(group, needs_all ? dialogue : *input, /*repeat=*/0);
    request.cells = {cell.cell};
    request.decoding.ignore_eos = true;
    request.decoding.stop = nullptr;
    timed_cells.push_back(
        {input,
         std::move(request),
         {.cell = plan.cell_info(group, input->sample->key, cell),
          .sample_id = input->sample->key.id,
          .description = results::description_of(planned_record(plan, group, digest, cell)),
          .device = machine.device,
          .dtype = machine.dtype,
          .threads = machine.threads,
          .context_tokens = std::ssize(input->prompt.context),
          .question_tokens = std::ssize(input->prompt.question),
          .new_tokens = input->answer_length()}});
  }
}

std::vector<TimedCell> choose_timed_cells(const Plan& plan) {
  std::vector<TimedCell> timed_cells;
  std::set<std::tuple<std::string, int64_t, text::Protocol>> seen;
  for (const ContextGroup& group : plan.groups()) {
    const std::string& task = plan.config().tasks[group.task].name();
    if (seen.emplace(task, plan.key(group, 0).context_length, group.protocol).second) {
      add_timed_cells(plan, group, timed_cells);
    }
  }
  return timed_cells;
}

void note_times(const engine::TimedAnswer& timed, results::Speed& speed) {
  speed.prefill.push_back(timed.phases.prefill);
  speed.scoring.push_back(timed.phases.scoring);
  speed.compaction.push_back(timed.phases.compaction);
  if (timed.question) speed.question.push_back(*timed.question);
  if (const auto steps = static_cast<double>(speed.new_tokens - 1); steps > 0) {
    speed.token.push_back(timed.outcome.decode_seconds / steps);
  }
}

// The first round also measures memory, after freeing what the previous cell left on the heap.
void time_once(const model::Model& model, const engine::EngineOptions& options, bool is_first,
               bool counts, TimedCell& timed_cell) {
  const bool peak_is_own = is_first && engine::restart_peak_memory(model);
  const engine::TimedAnswer timed =
      engine::time_alone(model, options, timed_cell.input->job({timed_cell.request}));
  results::Speed& speed = timed_cell.speed;
  speed.error = timed.outcome.error;
  if (!speed.error.empty()) return;
  if (counts) note_times(timed, speed);
  if (!is_first) return;
  const engine::PeakMemory peak = engine::peak_memory(model);
  if (peak_is_own) speed.peak_resident_bytes = peak.resident;
  speed.peak_device_bytes = peak.device;
  const engine::CacheBytes& bytes = timed.outcome.bytes;
  speed.cache_bytes = bytes.compressed;
  speed.peak_cache_bytes = bytes.peak;
  speed.final_cache_bytes = bytes.final;
  speed.full_cache_bytes = bytes.full;
  if (bytes.read != 0) speed.read_bytes = bytes.read;
  if (bytes.state != 0) speed.state_bytes = bytes.state;
}

Bench bench_plan(const Plan& plan, const BenchOptions& options) {
  const Config& config = plan.config();
  std::vector<TimedCell> timed_cells = choose_timed_cells(plan);
  const std::filesystem::path file = std::filesystem::path(config.output) / results::kBenchFile;
  check_replaceable(file, results::summary_kind());
  // Only a bench of all cells starts the file anew. A damaged one is refused before the work.
  const auto all_speeds = [&](const std::vector<results::Speed>& measured) {
    return options.cells.empty() ? measured : results::with_earlier_speeds(file, measured);
  };
  all_speeds({});
  make_folders(config.output);
  if (const std::string warning = plan.limit_warning(); !warning.empty())
    options.note("warning: " + warning);
  const int64_t rounds = options.warm_up + options.repeats;
  options.note(
      fmt::format("{}: {} cells, {} times each", file.string(), timed_cells.size(), rounds));
  int64_t longest = 0;
  for (const TimedCell& timed_cell : timed_cells)
    longest = std::max(longest, timed_cell.input->positions());
  for (const std::string& warning :
       plan.bundle().warnings(longest, config.sampling.temperature == 0)) {
    options.note("warning: " + warning);
  }
  const std::shared_ptr<const model::Model> model =
      model::load_model(plan.bundle(), config.machine);
  Progress progress(rounds * std::ssize(timed_cells));
  Bench bench;
  // The cells take turns, so that a slow spell of the machine affects them all.
  for (int64_t round = 0; round < rounds; ++round) {
    const int64_t counted = round + 1 - options.warm_up;
    bench.speeds.clear();
    for (TimedCell& timed_cell : timed_cells) {
      if (timed_cell.speed.error.empty()) {
        time_once(*model, config.engine_options(), round == 0, counted > 0, timed_cell);
      }
      bench.speeds.push_back(timed_cell.speed);
      progress.advance();
    }
    if (counted <= 0) continue;
    bench.text = results::bench_text(
        {{"complete", counted == options.repeats},
         {"warm_up", options.warm_up},
         {"repeats", counted},
         {"config", results::stored_config(resolved_config(config), config.output)},
         {"provenance", describe_provenance(plan)}},
        all_speeds(bench.speeds));
    write_atomically(file, bench.text);
  }
  return bench;
}

}  // namespace

Bench run_bench(Config config, const BenchOptions& options) {
  keep_cells(options.cells, config.cells);
  resolve_machine(config);
  const model::Bundle bundle(model::resolve_bundle(config.model));
  return bench_plan(Plan(config, bundle), options);
}

}  // namespace kvbench::run
