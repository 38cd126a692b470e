#include "engine/schedule/cell_group.h"

#include "engine/decode/dialogue.h"
#include "engine/failure.h"

namespace kvbench::engine {
namespace {

// A turn's outcome while its sequences are running: the answer, and for kl perhaps a forced twin.
struct PendingOutcome {
  CellGroup& group;
  Outcome notes;  // of the first cell's press
  int sequences = 1;
  int finished = 0;
  Outcome answer{};
  Outcome diagnostics{};

  void finish_sequence() {
    if (++finished < sequences) return;
    finished = 0;
    const Outcome measured = std::exchange(diagnostics, {});
    if (answer.error.empty()) answer.error = measured.error;
    answer.metrics.insert(measured.metrics.begin(), measured.metrics.end());
    answer.warn(measured.warnings);
    group.deliver(answer, notes);
  }
};

Generation generation_for(const Request& request, int64_t turn, const EngineOptions& options) {
  return {request.decoding_of(turn), options.sampling,
          turn == 0 ? request.evidence : request.later_turns[turn - 1].evidence, options.details};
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
    notes.metrics = group.baselines[0]->attention_loss(shadow.cache(), group.request().question);
  });
  if (!error.empty()) notes.warnings.push_back("attention_loss is not measured: " + error);
}

// Makes the dialogue measure kl against the baselines. A twin is forced to follow them.
void measure_kl(const std::shared_ptr<PendingOutcome>& pending, Dialogue& dialogue, bool is_twin) {
  dialogue.generation = [pending, is_twin, own = dialogue.generation](int64_t turn) {
    Baseline* baseline = pending->group.baselines[turn].get();
    Generation generation =
        is_twin ? Generation{.decoding = {.continuation = baseline->tokens()}} : own(turn);
    generation.on_step = [pending, baseline](const Step& step) {
      baseline->compare(step, pending->diagnostics.metrics);
    };
    return generation;
  };
}

void add_dialogues(CellGroup& group, const EngineOptions& options, std::vector<Dialogue>& all) {
  const Request& request = group.request();
  const Cell& cell = request.cells[group.cells[0]];
  const auto sequence = std::make_shared<Sequence>(group.prefilled->start(request, cell));
  if (!sequence->error().empty()) {
    group.fail(sequence->error());
    return;
  }
  const auto pending = std::make_shared<PendingOutcome>(group, sequence->notes());
  if (!group.baselines.empty() && options.attention_loss) {
    measure_attention_loss(group, cell, pending->diagnostics);
  }
  all.push_back({sequence, &request,
                 [&](int64_t turn) { return generation_for(request, turn, options); },
                 [pending](Outcome outcome) {
                   pending->answer = std::move(outcome);
                   pending->finish_sequence();
                 }});
  if (group.baselines.empty() || !options.kl) return;

  // A given continuation is the baseline's too. A free answer needs a twin.
  const bool needs_twin = request.decoding.continuation.empty();
  if (needs_twin) {
    ++pending->sequences;
    all.push_back({std::make_shared<Sequence>(sequence->fork()),
                   &request,
                   {},
                   [pending](const Outcome& outcome) {
                     pending->diagnostics.error = outcome.error;
                     pending->finish_sequence();
                   }});
  }
  measure_kl(pending, all.back(), needs_twin);
}

}  // namespace

void CellGroup::deliver(const Outcome& outcome, const Outcome& notes) {
  if (outcome.turn < answered_turns) return;
  ++answered_turns;
  for (const size_t index : cells) {
    const Cell& cell = request().cells[index];
    Outcome own = outcome;
    if (own.error.empty()) {
      // Presses that keep the same entries may still note different things.
      Outcome noted = index == cells[0] ? notes : prefilled->shared(request(), cell)->notes();
      own.metrics.merge(noted.metrics);
      own.layer_metrics.merge(noted.layer_metrics);
      own.warn(noted.warnings);
      prefilled->check_bytes(cell, own);
    }
    if (!own.error.empty()) own = {.turn = own.turn, .error = own.error};
    prefilled->job().on_outcome(request_index, index, std::move(own));
  }
}

void CellGroup::fail(const std::string& error) {
  while (!is_answered()) deliver({.turn = answered_turns, .error = error});
}

Baselines run_baselines(const model::Model& model, const EngineOptions& options,
                        const CellGroup& group) {
  const Request& request = group.request();
  auto sequence = std::make_shared<Sequence>(group.prefilled->start(request, uncompressed_cell()));
  if (!sequence->error().empty()) throw RunError("{}", sequence->error());
  Baselines baselines;
  for (int64_t turn = 0; turn < request.turns(); ++turn) {
    baselines.push_back(std::make_shared<Baseline>(model, options.attention_loss && turn == 0));
  }
  bool has_failed = false;
  const auto observed = [&](int64_t turn) {
    Generation generation = generation_for(request, turn, options);
    baselines[turn]->observe(generation);
    return generation;
  };
  run_dialogues({{std::move(sequence), &request, observed,
                  [&](const Outcome& outcome) { has_failed |= !outcome.error.empty(); }}});
  return has_failed ? Baselines{} : baselines;
}

void answer_groups(const EngineOptions& options, std::span<CellGroup> groups) {
  std::vector<Dialogue> dialogues;
  for (CellGroup& group : groups) add_dialogues(group, options, dialogues);
  run_dialogues(std::move(dialogues));
}

}  // namespace kvbench::engine
