#include "engine/schedule/prefilled_job.h"

#include "base/hash.h"

namespace kvbench::engine {
namespace {

Compression compression_for(const Request& request, const Cell& cell) {
  return Compression(cell, request.restore_evidence ? request.evidence : std::vector<int32_t>{});
}

}  // namespace

const Cell& uncompressed_cell() {
  static const Cell kCell{presses::keeping_all(), {}};
  return kCell;
}

PrefilledJob::PrefilledJob(const model::Model& model, std::shared_ptr<const Job> job,
                           const EngineOptions& options, bool shares)
    : model_(model), job_(std::move(job)), options_(options) {
  if (!shares) return;
  bool wants_output = false;
  for (const Request& request : job_->requests) {
    const auto add = [&](const Cell& cell) {
      Compression compression = compression_for(request, cell);
      if (compression.parts().needs_own_prefill()) return;
      compressions_.try_emplace(key_of(request, cell), std::move(compression));
    };
    wants_output |= request.question.empty();
    if (options.wants_baseline()) add(uncompressed_cell());
    std::ranges::for_each(request.cells, add);
  }
  if (compressions_.empty()) return;
  std::vector<Compression*> all;
  all.reserve(compressions_.size());
  for (auto& entry : compressions_) all.push_back(&entry.second);
  prefill_.emplace(model, job_->context, prefill_options(wants_output), all);
}

PrefilledJob::Key PrefilledJob::key_of(const Request& request, const Cell& cell) {
  return {cell.press.spec, cell.budget.ratio, cell.budget.tokens,
          request.restore_evidence ? &request : nullptr};
}

PrefillOptions PrefilledJob::prefill_options(bool wants_output) const {
  return {.chunk = options_.prefill_chunk,
          .seed = Hasher().add(options_.seed).add(job_->context).value(),
          .question_tokens = job_->question_tokens,
          .wants_output = wants_output};
}

const Compression* PrefilledJob::shared(const Request& request, const Cell& cell) const {
  const auto found = compressions_.find(key_of(request, cell));
  return found == compressions_.end() ? nullptr : &found->second;
}

Sequence PrefilledJob::start(const Request& request, const Cell& cell) const {
  const Compression* decided = shared(request, cell);
  Sequence sequence = decided != nullptr
                          ? prefill_->start(*decided, request.planned_tokens())
                          : Sequence::prefill(model_, job_->context, compression_for(request, cell),
                                              prefill_options(request.question.empty()),
                                              request.planned_tokens(), options_.phases);
  sequence.append(request.question);
  return sequence;
}

Sequence PrefilledJob::start_shadow(const Request& request, const Cell& cell) const {
  if (const Compression* decided = shared(request, cell)) {
    return prefill_->start(decided->evictions_only(), request.planned_tokens());
  }
  Compression compression = compression_for(request, cell);
  const SharedPrefill own(model_, job_->context, prefill_options(false), std::array{&compression});
  return own.start(compression.evictions_only(), request.planned_tokens());
}

}  // namespace kvbench::engine
