#include "engine/schedule/prefilled_job.h"

#include "base/hash.h"

namespace kvbench::engine {

const Cell& uncompressed_cell() {
  static const Cell kCell{presses::keeping_all(), {}};
  return kCell;
}

PrefilledJob::PrefilledJob(const model::Model& model, std::shared_ptr<const Job> job,
                           const EngineOptions& options, bool shares)
    : model_(model), job_(std::move(job)), options_(options) {
  fit_byte_budgets();
  if (!shares) return;
  bool wants_output = false;
  for (const Request& request : job_->requests) {
    const auto add = [&](const Cell& cell) {
      const Key key = key_of(request, cell);
      if (compressions_.contains(key)) return;
      Compression compression = compression_for(request, cell);
      if (!compression.error().empty() || compression.parts().needs_own_prefill()) return;
      compressions_.emplace(key, std::move(compression));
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

void PrefilledJob::fit_byte_budgets() {
  const auto is_in_bytes = [](const Cell& cell) { return cell.budget.is_in_bytes(); };
  const auto has_any = [&](const Request& request) {
    return std::ranges::any_of(request.cells, is_in_bytes);
  };
  if (std::ranges::none_of(job_->requests, has_any)) return;
  PrefillOptions options = prefill_options(false);
  options.first_layer_only = true;
  const auto fit_all = [&](presses::LayerView& layer, const FullLayers::value_type& /*full*/) {
    ByteFitter fitter(model_, layer);
    for (const Request& request : job_->requests) {
      for (const Cell& cell : request.cells) {
        if (is_in_bytes(cell)) fits_[&cell] = fitter.fit(cell, request, options_for(request));
      }
    }
  };
  prefill_layers(model_, job_->context, std::ssize(job_->context), options, fit_all);
}

const Cell& PrefilledJob::fitted(const Cell& cell) const {
  return cell.budget.is_in_bytes() ? fits_.at(&cell).cell : cell;
}

CompressionOptions PrefilledJob::options_for(const Request& request) const {
  return {.restored = request.restore_evidence ? request.evidence : std::vector<int32_t>{},
          .protected_positions = job_->protected_positions,
          .recompress = request.recompress && request.turns() > 1};
}

Compression PrefilledJob::compression_for(const Request& request, const Cell& cell) const {
  if (cell.budget.is_in_bytes() && !fits_.at(&cell).error.empty()) {
    return {cell, fits_.at(&cell).error};
  }
  return Compression(fitted(cell), options_for(request), job_->context);
}

PrefilledJob::Key PrefilledJob::key_of(const Request& request, const Cell& cell) const {
  const presses::Budget& budget = fitted(cell).budget;
  return {cell.press.spec,
          budget.ratio,
          budget.tokens,
          budget.bytes,
          request.recompress && request.turns() > 1,
          request.restore_evidence ? &request : nullptr};
}

PrefillOptions PrefilledJob::prefill_options(bool wants_output) const {
  // A CPU wants activations that fit its caches, and a GPU wants few launches.
  const int64_t usual_chunk = model_.options().device().is_cpu() ? 512 : 4096;
  return {.chunk = options_.prefill_chunk > 0 ? options_.prefill_chunk : usual_chunk,
          .seed = Hasher().add(options_.seed).add(job_->context).value(),
          .question_tokens = job_->question_tokens,
          .wants_output = wants_output};
}

const Compression* PrefilledJob::shared(const Request& request, const Cell& cell) const {
  const auto found = compressions_.find(key_of(request, cell));
  return found == compressions_.end() ? nullptr : &found->second;
}

Sequence PrefilledJob::prefill_alone(const Request& request, Compression compression) const {
  return Sequence::prefill(model_, job_->context, std::move(compression),
                           prefill_options(request.question.empty()), request.planned_tokens(),
                           options_.phases);
}

Sequence PrefilledJob::start(const Request& request, const Cell& cell) const {
  const Compression* decided = shared(request, cell);
  Sequence sequence = decided != nullptr ? prefill_->start(*decided, request.planned_tokens())
                                         : prefill_alone(request, compression_for(request, cell));
  // In rare cases the later layers take more bytes than the first one foretold.
  for (Cell smaller = fitted(cell); smaller.budget.bytes && sequence.error().empty();) {
    const int64_t bytes = sequence.cache().bytes();
    const int64_t count = smaller.budget.tokens.value_or(0);
    if (bytes <= *smaller.budget.bytes || count == 1) break;
    smaller.budget.tokens = std::max<int64_t>(1, count * *smaller.budget.bytes / bytes);
    sequence = prefill_alone(request, Compression(smaller, options_for(request), job_->context));
  }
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

void PrefilledJob::check_bytes(const Cell& cell, Outcome& outcome) const {
  const std::optional<int64_t>& limit = fitted(cell).budget.bytes;
  // Only a cell with a decode policy has that metric. For any other, cache_bytes says it all.
  if (!limit && !outcome.metrics.contains("peak_head_entries")) return;
  const int64_t bytes =
      cell.press.evicts_while_decoding ? outcome.bytes.held : outcome.bytes.compressed;
  outcome.metrics["bounded_bytes"] = static_cast<double>(bytes);
  if (!limit || bytes <= *limit) return;
  outcome.error = fmt::format("the cache took {} bytes, and its budget is {}", bytes, *limit);
}

}  // namespace kvbench::engine
