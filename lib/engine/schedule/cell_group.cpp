#include "engine/schedule/cell_group.h"

#include "engine/decode/dialogue.h"
#include "engine/failure.h"

namespace kvbench::engine {
namespace {

// A group's outcomes while its sequences are running: the answer, and for kl perhaps a forced twin.
// Either of the two may be turns ahead of the other.
struct PendingOutcomes {
  struct Turn {
    int finished = 0;
    Outcome answer{};
    Outcome diagnostics{};
    Divergence divergence{};
  };

  CellGroup& group;
  Outcome notes;  // of the first cell's press
  std::vector<Turn> turns;
  int sequences = 1;

  void finish_sequence(int64_t turn) {
    if (++turns[turn].finished < sequences) return;
    auto [finished, answer, measured, divergence] = std::move(turns[turn]);
    if (answer.error.empty()) answer.error = measured.error;
    answer.metrics.merge(measured.metrics);
    answer.metrics.merge(divergence.means());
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
void measure_kl(const std::shared_ptr<PendingOutcomes>& pending, Dialogue& dialogue, bool is_twin) {
  dialogue.generation = [pending, is_twin, own = dialogue.generation](int64_t turn) {
    const Baseline& baseline = *pending->group.baselines[turn];
    Generation generation =
        is_twin ? Generation{.decoding = {.continuation = baseline.tokens()}} : own(turn);
    generation.reference = baseline.outputs();
    generation.on_step = [pending, turn](const Step& step) {
      pending->turns[turn].divergence.add(step);
    };
    return generation;
  };
}

// Forks a twin of the dialogue's sequence, which only measures kl.
Dialogue twin_of(const Dialogue& dialogue, const std::shared_ptr<PendingOutcomes>& pending) {
  ++pending->sequences;
  Dialogue twin{std::make_shared<Sequence>(dialogue.sequence->fork()),
                dialogue.request,
                {},
                [pending](const Outcome& outcome) {
                  pending->turns[outcome.turn].diagnostics.error = outcome.error;
                  pending->finish_sequence(outcome.turn);
                }};
  measure_kl(pending, twin, /*is_twin=*/true);
  return twin;
}

}  // namespace

void CellGroup::start(Batch& batch, const EngineOptions& options) {
  has_started = true;
  const auto sequence = std::make_shared<Sequence>(
      opening ? opening->sequence.fork() : prefilled->start(request(), first_cell()));
  opening.reset();
  if (!sequence->error().empty()) {
    fail(sequence->error());
    return;
  }
  const auto pending = std::make_shared<PendingOutcomes>(
      *this, sequence->notes(), std::vector<PendingOutcomes::Turn>(request().turns()));
  if (!baselines.empty() && options.attention_loss) {
    measure_attention_loss(*this, first_cell(), pending->turns[0].diagnostics);
  }
  Dialogue dialogue{
      sequence, &request(),
      [this, &options](int64_t turn) { return generation_for(request(), turn, options); },
      [pending](Outcome outcome) {
        const int64_t turn = outcome.turn;
        pending->turns[turn].answer = std::move(outcome);
        pending->finish_sequence(turn);
      }};
  // A given continuation is the baseline's too. A free answer needs a twin.
  const bool measures_kl = !baselines.empty() && options.kl;
  const bool is_free = request().decoding.continuation.empty();
  if (measures_kl && !is_free) measure_kl(pending, dialogue, /*is_twin=*/false);
  start_dialogue(batch, dialogue);
  if (measures_kl && is_free) start_dialogue(batch, twin_of(dialogue, pending));
}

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
  Batch batch;
  start_dialogue(batch, {std::move(sequence), &request, observed,
                         [&](const Outcome& outcome) { has_failed |= !outcome.error.empty(); }});
  batch.run();
  return has_failed ? Baselines{} : baselines;
}

}  // namespace kvbench::engine
