#include "engine/schedule/cell_group.h"

#include "engine/failure.h"

namespace kvbench::engine {
namespace {

// A group's outcome while its sequences are running: the answer, and for kl perhaps a forced twin.
struct PendingOutcome {
  CellGroup& group;
  Outcome notes;  // of the first cell's press, and of the diagnostics
  int running = 0;
  Outcome answer{};

  void finish_sequence() {
    if (--running > 0) return;
    if (!answer.error.empty() || !notes.error.empty()) {
      group.fail(answer.error.empty() ? notes.error : answer.error);
      return;
    }
    group.is_answered = true;
    answer.metrics.merge(notes.metrics);
    const Request& request = group.request();
    for (const size_t cell : group.cells) {
      // Presses that keep the same entries may still note different things.
      Outcome own = cell == group.cells[0]
                        ? notes
                        : group.prefilled->shared(request, request.cells[cell])->notes();
      Outcome outcome = answer;
      outcome.layer_metrics.merge(own.layer_metrics);
      outcome.warn(own.warnings);
      group.prefilled->job().on_outcome(group.request_index, cell, std::move(outcome));
    }
  }
};

Generation generation_for(const Request& request, const EngineOptions& options) {
  return {request.decoding, options.sampling, request.evidence, options.details};
}

void measure_attention_loss(const CellGroup& group, const Cell& cell, Outcome& notes) {
  if (cell.press.press->parts().needs_own_prefill()) {
    notes.warnings.emplace_back(
        "attention_loss is not measured for a press that codes or evicts during its own prefill");
    return;
  }
  std::string error;
  unless_failed(error, [&] {
    Sequence shadow = group.prefilled->start_shadow(group.request(), cell);
    if (!shadow.error().empty()) return;
    notes.metrics = group.baseline->attention_loss(shadow.cache(), group.request().question);
  });
  if (!error.empty()) notes.warnings.push_back("attention_loss is not measured: " + error);
}

void add_to_batch(CellGroup& group, const EngineOptions& options, std::vector<BatchMember>& batch) {
  const Request& request = group.request();
  const Cell& cell = request.cells[group.cells[0]];
  const auto sequence = std::make_shared<Sequence>(group.prefilled->start(request, cell));
  if (!sequence->error().empty()) {
    group.fail(sequence->error());
    return;
  }
  const auto pending = std::make_shared<PendingOutcome>(group, sequence->notes(), 1);
  if (group.baseline && options.attention_loss) measure_attention_loss(group, cell, pending->notes);
  batch.push_back(
      {sequence.get(), generation_for(request, options), [sequence, pending](Outcome outcome) {
         pending->answer = std::move(outcome);
         pending->finish_sequence();
       }});
  if (!group.baseline || !options.kl) return;

  // A given continuation is the baseline's too. A free answer needs a twin that is forced to follow
  // it.
  if (request.decoding.continuation.empty()) {
    const auto twin = std::make_shared<Sequence>(sequence->fork());
    ++pending->running;
    batch.push_back({twin.get(),
                     {.decoding = {.continuation = group.baseline->tokens()}},
                     [twin, pending](const Outcome& outcome) {
                       pending->notes.error = outcome.error;
                       pending->finish_sequence();
                     }});
  }
  batch.back().generation.on_step = [pending](const Step& step) {
    pending->group.baseline->compare(step, pending->notes.metrics);
  };
}

}  // namespace

void CellGroup::fail(const std::string& error) {
  is_answered = true;
  for (const size_t cell : cells)
    prefilled->job().on_outcome(request_index, cell, {.error = error});
}

std::shared_ptr<Baseline> run_baseline(const model::Model& model, const EngineOptions& options,
                                       const CellGroup& group) {
  Sequence sequence = group.prefilled->start(group.request(), uncompressed_cell());
  if (!sequence.error().empty()) throw RunError("{}", sequence.error());
  const auto baseline = std::make_shared<Baseline>(model, options.attention_loss);
  Generation generation = generation_for(group.request(), options);
  baseline->observe(generation);
  return sequence.generate(std::move(generation)).error.empty() ? baseline : nullptr;
}

void answer_groups(const EngineOptions& options, std::span<CellGroup> groups) {
  std::vector<BatchMember> batch;
  for (CellGroup& group : groups) add_to_batch(group, options, batch);
  generate_batch(std::move(batch));
}

}  // namespace kvbench::engine
