#include "engine/engine.h"

#include <c10/core/InferenceMode.h>

#include "engine/context.h"
#include "engine/failure.h"

namespace kvbench {
namespace {

// A step of fewer sequences than this is bound by reading the weights, so it is worth waiting for
// the next context's.
constexpr size_t kWorthwhileBatch = 32;
// Bounds the logits of a step.
constexpr size_t kLargestBatch = 256;

// Gathers what one or two sequences find, for all cells that share their answer.
class Delivery {
 public:
  Delivery(std::shared_ptr<const Job> job, size_t query, int64_t full_bytes)
      : job_(std::move(job)), query_(query), full_bytes_(full_bytes) {}

  void add_cell(size_t cell, Outcome notes) { cells_.emplace_back(cell, std::move(notes)); }
  void expect_part() { ++missing_parts_; }
  void add_metric(const std::string& name, double value) { metrics_[name] = value; }

  void set_answer(Outcome answer) {
    answer_ = std::move(answer);
    finish_part();
  }

  void set_comparison(const Outcome& forced) {
    error_ = forced.error;
    for (const char* name : {"kl", "top1_flips"}) {
      if (error_.empty()) add_metric(name, forced.metrics.at(name));
    }
    finish_part();
  }

 private:
  void finish_part() {
    if (--missing_parts_ > 0) return;
    if (!answer_.error.empty()) error_ = answer_.error;
    answer_.metrics.merge(metrics_);
    answer_.bytes.full = full_bytes_;
    for (auto& [cell, notes] : cells_) {
      Outcome outcome = answer_;
      outcome.layer_metrics.merge(notes.layer_metrics);
      add_warnings(outcome, notes.warnings);
      job_->on_outcome(query_, cell,
                       error_.empty() ? std::move(outcome) : Outcome{.error = error_});
    }
  }

  std::shared_ptr<const Job> job_;
  size_t query_;
  int64_t full_bytes_;
  std::vector<std::pair<size_t, Outcome>> cells_;
  int missing_parts_ = 0;
  Outcome answer_;
  Metrics metrics_;
  std::string error_;
};

}  // namespace

class Engine::Impl {
 public:
  Impl(const Model& model, const EngineOptions& options) : model_(model), options_(options) {}

  void submit(const std::shared_ptr<const Job>& job) {
    if (job->context.empty()) throw InputError("the context has no tokens");
    const Context context(model_, *job, options_, wants_baseline());
    for (size_t query = 0; query < job->queries.size(); ++query) add_query(context, job, query);
    // Waiting sequences keep their contexts alive.
    if (!wave_.empty()) waiting_bytes_ += context.full_bytes();
    if (wave_.size() >= kWorthwhileBatch ||
        waiting_bytes_ + context.full_bytes() > options_.memory_limit / 8) {
      flush();
    }
  }

  void flush() {
    wave_bytes_ = 0;
    waiting_bytes_ = 0;
    decode(model_, std::exchange(wave_, {}), options_.prefill_chunk);
  }

 private:
  [[nodiscard]] bool wants_baseline() const { return options_.kl || options_.attention_loss; }

  [[nodiscard]] std::unique_ptr<Sequence> make_sequence(
      Context::Opened opened, const Query& query, Sequence::Roles roles,
      std::function<void(Outcome)> on_finish) const {
    if (!opened.context) throw RunError("{}", opened.notes.error);
    return std::make_unique<Sequence>(std::move(*opened.context), query, options_,
                                      model_.manifest(), std::move(roles), std::move(on_finish));
  }

  [[nodiscard]] std::shared_ptr<Baseline> run_baseline(const Context& context,
                                                       const Query& query) const {
    auto baseline = std::make_shared<Baseline>(model_, options_.attention_loss);
    std::vector<std::unique_ptr<Sequence>> batch;
    batch.push_back(make_sequence(context.open(query, uncompressed_cell()), query,
                                  {.recorded = baseline.get()}, [&](const Outcome& outcome) {
                                    if (!outcome.error.empty()) baseline.reset();
                                  }));
    decode(model_, std::move(batch), options_.prefill_chunk);
    return baseline;
  }

  void add_query(const Context& context, const std::shared_ptr<const Job>& job, size_t index) {
    const Query& query = job->queries[index];
    if (query.cells.empty()) return;
    const auto baseline = wants_baseline() ? run_baseline(context, query) : nullptr;
    // Cells that keep the same entries are decoded once.
    std::vector<std::vector<size_t>> groups;
    std::map<uint64_t, size_t> group_of;
    for (size_t cell = 0; cell < query.cells.size(); ++cell) {
      const Compression* shared = context.shared(query, query.cells[cell]);
      const auto signature = shared != nullptr && shared->error().empty()
                                 ? shared->signature()
                                 : std::optional<uint64_t>();
      const size_t group =
          signature ? group_of.try_emplace(*signature, groups.size()).first->second : groups.size();
      if (group == groups.size()) groups.emplace_back();
      groups[group].push_back(cell);
    }
    for (const std::vector<size_t>& cells : groups) add_cells(context, job, index, cells, baseline);
  }

  void add_cells(const Context& context, const std::shared_ptr<const Job>& job, size_t index,
                 const std::vector<size_t>& cells, const std::shared_ptr<Baseline>& baseline) {
    const Query& query = job->queries[index];
    const Cell& cell = query.cells[cells[0]];
    make_room(context, query, cell);
    Context::Opened opened = context.open(query, cell);
    if (!opened.context) {
      job->on_outcome(index, cells[0], std::move(opened.notes));
      return;
    }
    const auto delivery = std::make_shared<Delivery>(job, index, context.full_bytes());
    if (baseline && options_.attention_loss) {
      measure_attention_loss(context, query, cell, *baseline, *delivery, opened.notes);
    }
    delivery->add_cell(cells[0], opened.notes);
    for (const size_t twin : std::span(cells).subspan(1)) {
      delivery->add_cell(twin, Context::notes(*context.shared(query, query.cells[twin])));
    }

    // A given continuation is the baseline's too; a free answer needs a second, forced sequence.
    const auto compared = options_.kl ? baseline : nullptr;
    const bool is_forced = !query.continuation.empty();
    delivery->expect_part();
    wave_.push_back(
        make_sequence(std::move(opened), query, {.compared = is_forced ? compared : nullptr},
                      [delivery](Outcome out) { delivery->set_answer(std::move(out)); }));
    if (compared && !is_forced) {
      delivery->expect_part();
      wave_.push_back(make_sequence(
          context.open(query, cell), query, {.compared = compared, .follows_baseline = true},
          [delivery](const Outcome& out) { delivery->set_comparison(out); }));
    }
    if (!options_.share) flush();
  }

  // Decodes the wave if the cell would take it over the limits.
  void make_room(const Context& context, const Query& query, const Cell& cell) {
    const Compression* shared = context.shared(query, cell);
    const int64_t tail = planned_tokens(query) * model_.layers() * model_.manifest().kv_heads;
    const int64_t copied =
        shared == nullptr ? context.full_bytes() : context.bytes_of(shared->private_entries());
    const int64_t bytes = (options_.kl ? 2 : 1) * (copied + context.bytes_of(tail));
    const int64_t held = context.full_bytes() + waiting_bytes_ + wave_bytes_;
    if (held + bytes > options_.memory_limit || wave_.size() >= kLargestBatch) flush();
    wave_bytes_ += bytes;
  }

  static void measure_attention_loss(const Context& context, const Query& query, const Cell& cell,
                                     const Baseline& baseline, Delivery& delivery, Outcome& notes) {
    if (cell.press.press->traits().feeds_context) {
      notes.warnings.emplace_back(
          "attention_loss is not measured for a press that evicts during "
          "its own prefill");
      return;
    }
    std::string error;
    unless_failed(error, [&] {
      Context::Opened shadow = context.open(query, cell, /*as_shadow=*/true);
      if (!shadow.context) return;
      const auto loss = baseline.attention_loss(shadow.context->cache, query.question);
      if (loss) delivery.add_metric("attention_loss", *loss);
    });
    if (!error.empty()) notes.warnings.push_back("attention_loss is not measured: " + error);
  }

  const Model& model_;
  EngineOptions options_;
  std::vector<std::unique_ptr<Sequence>> wave_;
  int64_t wave_bytes_ = 0;     // that the wave's sequences own, or will
  int64_t waiting_bytes_ = 0;  // of earlier contexts that they read
};

Engine::Engine(const Model& model, const EngineOptions& options)
    : impl_(std::make_unique<Impl>(model, options)) {}

Engine::~Engine() = default;

void Engine::submit(Job job) {
  const c10::InferenceMode inference;
  impl_->submit(std::make_shared<Job>(std::move(job)));
}

void Engine::flush() {
  const c10::InferenceMode inference;
  impl_->flush();
}

}  // namespace kvbench
