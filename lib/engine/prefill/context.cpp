#include "engine/prefill/context.h"

#include "base/hash.h"
#include "engine/measure/phase_clock.h"

namespace kvbench::engine {
namespace {

Compression start_compression(const Request& query, const Cell& cell) {
  return {cell, query.restore_evidence ? query.evidence : std::vector<int32_t>{}};
}

bool feeds_context(const Cell& cell) { return cell.press.press->traits().feeds_context; }

int64_t entry_bytes(const model::Model& model) {
  const auto element = static_cast<int64_t>(model.options().dtype().itemsize());
  return cache::RaggedCache::entry_bytes(model.manifest().head_dim, element);
}

}  // namespace

const Cell& uncompressed_cell() {
  static const Cell kCell{presses::parse_press("none"), {}};
  return kCell;
}

int64_t planned_tokens(const Request& query) {
  return std::ssize(query.question) +
         (query.continuation.empty() ? query.max_new_tokens : std::ssize(query.continuation));
}

Context::Context(const model::Model& model, const Job& job, const EngineOptions& options,
                 bool shares)
    : model_(model), job_(job), options_(options) {
  if (!shares) return;
  bool wants_output = false;
  for (const Request& query : job.queries) {
    const auto add = [&](const Cell& cell) {
      compressions_.try_emplace(key_of(query, cell), start_compression(query, cell));
    };
    wants_output |= query.question.empty();
    if (options.wants_baseline()) add(uncompressed_cell());
    for (const Cell& cell : query.cells) {
      if (!feeds_context(cell)) add(cell);
    }
  }
  if (compressions_.empty()) return;
  output_ = prefill(model, job.context, prefill_options(wants_output),
                    [&](presses::LayerView& layer, std::shared_ptr<const cache::RaggedCache> full) {
                      for (auto& entry : compressions_) entry.second.observe(layer);
                      full_.push_back(std::move(full));
                    });
  for (auto& entry : compressions_) entry.second.collect();
}

Context::Key Context::key_of(const Request& query, const Cell& cell) {
  return {cell.press.spec, cell.budget.ratio, cell.budget.tokens,
          query.restore_evidence ? &query : nullptr};
}

PrefillOptions Context::prefill_options(bool wants_output) const {
  return {.chunk = options_.prefill_chunk,
          .seed = Hasher().add(options_.seed).add(job_.context).value(),
          .context_tokens = std::ssize(job_.context),
          .question_tokens = job_.queries.at(0).visible_question,
          .wants_output = wants_output};
}

const Compression* Context::shared(const Request& query, const Cell& cell) const {
  const auto found = compressions_.find(key_of(query, cell));
  return found == compressions_.end() ? nullptr : &found->second;
}

Outcome Context::notes(const Compression& compression) {
  Outcome outcome{.error = compression.error()};
  if (!outcome.error.empty()) return outcome;
  for (const presses::Selection& selection : compression.selections()) {
    for (const auto& [name, value] : selection.metrics)
      outcome.layer_metrics[name].push_back(value);
    add_warnings(outcome, selection.warnings);
  }
  return outcome;
}

void Context::hold(FullLayers& full, const Compression& compression, Holding holding,
                   int64_t planned_tokens, std::vector<LayerState>& layers) const {
  for (size_t index = layers.size(); index < full.size(); ++index) {
    layers.emplace_back(std::move(full[index]), compression.selections()[index],
                        model_.manifest().layers[index], holding, planned_tokens);
  }
}

SequenceCache Context::cache_of(std::vector<LayerState> layers, const Compression& compression,
                                int64_t prefilled) const {
  return {std::move(layers),
          {prefilled, std::ssize(job_.context), model_.manifest().kv_heads,
           compression.spans_layers()}};
}

Context::Opened Context::open(const Request& query, const Cell& cell, bool as_shadow) const {
  const Compression* compression = shared(query, cell);
  if (compression == nullptr) {
    return open_alone(query, cell, as_shadow ? Holding::kShadow : Holding::kCompacted);
  }
  if (!compression->error().empty()) return {.notes = notes(*compression)};
  FullLayers full = full_;
  std::vector<LayerState> layers;
  hold(full, *compression, as_shadow ? Holding::kShadow : Holding::kView, planned_tokens(query),
       layers);
  return {OpenContext{cache_of(std::move(layers), *compression, std::ssize(job_.context)), output_},
          notes(*compression)};
}

Context::Opened Context::open_alone(const Request& query, const Cell& cell, Holding holding) const {
  const std::span<const Token> tokens = job_.context;
  presses::Feed feed{.prefilled = std::ssize(tokens)};
  if (feeds_context(cell)) {
    feed = cell.press.press->feed(model_.manifest(), std::ssize(tokens), cell.budget);
    feed.prefilled = std::min(feed.prefilled, std::ssize(tokens));
  }
  const std::span<const Token> unfed = tokens.subspan(feed.prefilled);
  Compression compression = start_compression(query, cell);
  FullLayers full;
  std::vector<LayerState> layers;
  PhaseClock clock(options_.phases, model_.options().device());
  const auto compress = [&](presses::LayerView& layer,
                            std::shared_ptr<const cache::RaggedCache> entries) {
    clock.observe(layer, [&] { compression.observe(layer); });
    if (!compression.error().empty()) return;
    full.push_back(std::move(entries));
    if (compression.spans_layers() && std::ssize(full) < model_.layers()) return;
    clock.compact([&] {
      compression.collect();
      hold(full, compression, holding, std::ssize(unfed) + planned_tokens(query), layers);
    });
  };
  const Tensor output = prefill(model_, tokens.first(feed.prefilled),
                                prefill_options(query.question.empty() && unfed.empty()), compress);
  clock.finish();
  if (!compression.error().empty()) return {.notes = notes(compression)};
  return {OpenContext{cache_of(std::move(layers), compression, feed.prefilled), output, unfed,
                      feed.step},
          notes(compression)};
}

int64_t Context::bytes_of(int64_t entries) const { return entries * entry_bytes(model_); }

int64_t Context::full_bytes() const {
  return bytes_of(model_.layers() * model_.manifest().kv_heads * std::ssize(job_.context));
}

int64_t Context::uncompressed_bytes() const {
  return full_cache_bytes(model_, std::ssize(job_.context));
}

int64_t full_cache_bytes(const model::Model& model, int64_t tokens) {
  int64_t bytes = 0;
  for (const model::LayerSpec& layer : model.manifest().layers) {
    bytes += (tokens - layer.expired_before(tokens)) * entry_bytes(model) +
             cache::RaggedCache::kHeadBytes;
  }
  return model.manifest().kv_heads * bytes;
}

}  // namespace kvbench::engine
