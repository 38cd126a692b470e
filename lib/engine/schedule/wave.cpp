#include "engine/schedule/wave.h"

#include "engine/failure.h"

namespace kvbench::engine {
namespace {

// Gathers what one or two sequences find for an order.
class Delivery {
 public:
  Delivery(Order& order, Outcome notes, int parts)
      : order_(order), notes_(std::move(notes)), missing_parts_(parts) {}

  void set_answer(Outcome answer) {
    answer_ = std::move(answer);
    finish_part();
  }

  void set_comparison(const Outcome& forced) {
    notes_.error = forced.error;
    for (const char* name : {"kl", "top1_flips"}) {
      if (forced.error.empty()) notes_.metrics[name] = forced.metrics.at(name);
    }
    finish_part();
  }

 private:
  void finish_part() {
    if (--missing_parts_ > 0) return;
    if (!answer_.error.empty() || !notes_.error.empty()) {
      order_.fail(answer_.error.empty() ? notes_.error : answer_.error);
      return;
    }
    order_.is_answered = true;
    answer_.metrics.merge(notes_.metrics);
    answer_.bytes.full = order_.context->uncompressed_bytes();
    const Request& query = order_.job->queries[order_.query];
    for (const size_t cell : order_.cells) {
      // Presses that keep the same entries may still note different things.
      Outcome notes = cell == order_.cells[0]
                          ? notes_
                          : Context::notes(*order_.context->shared(query, query.cells[cell]));
      Outcome outcome = answer_;
      outcome.layer_metrics.merge(notes.layer_metrics);
      add_warnings(outcome, notes.warnings);
      order_.job->on_outcome(order_.query, cell, std::move(outcome));
    }
  }

  Order& order_;
  Outcome notes_;
  int missing_parts_;
  Outcome answer_;
};

class Batch {
 public:
  Batch(const model::Model& model, const EngineOptions& options)
      : model_(model), options_(options) {}

  void add(Context::Opened opened, const Request& query, Sequence::Roles roles,
           std::function<void(Outcome)> on_finish) {
    if (!opened.context) throw RunError("{}", opened.notes.error);
    sequences_.push_back(std::make_unique<Sequence>(std::move(*opened.context), query, options_,
                                                    model_.manifest(), std::move(roles),
                                                    std::move(on_finish)));
  }

  void run() { decode(model_, std::move(sequences_), options_.prefill_chunk); }

 private:
  const model::Model& model_;
  const EngineOptions& options_;
  std::vector<std::unique_ptr<Sequence>> sequences_;
};

void measure_attention_loss(const Order& order, const Request& query, const Cell& cell,
                            Outcome& notes) {
  if (cell.press.press->traits().feeds_context) {
    notes.warnings.emplace_back(
        "attention_loss is not measured for a press that evicts during its own prefill");
    return;
  }
  std::string error;
  unless_failed(error, [&] {
    Context::Opened shadow = order.context->open(query, cell, /*as_shadow=*/true);
    if (!shadow.context) return;
    notes.metrics = order.baseline->attention_loss(shadow.context->cache, query.question);
  });
  if (!error.empty()) notes.warnings.push_back("attention_loss is not measured: " + error);
}

void add_order(Batch& batch, Order& order, const EngineOptions& options) {
  const Request& query = order.job->queries[order.query];
  const Cell& cell = query.cells[order.cells[0]];
  Context::Opened opened = order.context->open(query, cell);
  if (!opened.context) {
    order.fail(opened.notes.error);
    return;
  }
  if (order.baseline && options.attention_loss) {
    measure_attention_loss(order, query, cell, opened.notes);
  }
  // A given continuation is the baseline's too; a free answer needs a second, forced sequence.
  const auto compared = options.kl ? order.baseline : nullptr;
  const bool needs_second = compared && query.continuation.empty();
  const auto delivery = std::make_shared<Delivery>(order, opened.notes, needs_second ? 2 : 1);
  batch.add(std::move(opened), query, {.compared = needs_second ? nullptr : compared},
            [delivery](Outcome outcome) { delivery->set_answer(std::move(outcome)); });
  if (!needs_second) return;
  batch.add(order.context->open(query, cell), query,
            {.compared = compared, .follows_baseline = true},
            [delivery](const Outcome& outcome) { delivery->set_comparison(outcome); });
}

}  // namespace

void Order::fail(const std::string& error) {
  is_answered = true;
  for (const size_t cell : cells) job->on_outcome(query, cell, {.error = error});
}

std::shared_ptr<Baseline> run_baseline(const model::Model& model, const EngineOptions& options,
                                       const Context& context, const Request& query) {
  auto baseline = std::make_shared<Baseline>(model, options.attention_loss);
  Batch batch(model, options);
  batch.add(context.open(query, uncompressed_cell()), query, {.recorded = baseline.get()},
            [&](const Outcome& outcome) {
              if (!outcome.error.empty()) baseline.reset();
            });
  batch.run();
  return baseline;
}

void run_wave(const model::Model& model, const EngineOptions& options, std::span<Order> orders) {
  Batch batch(model, options);
  for (Order& order : orders) add_order(batch, order, options);
  batch.run();
}

}  // namespace kvbench::engine
