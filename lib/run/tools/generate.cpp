#include "run/tools/generate.h"

#include <memory>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "base/utf8.h"
#include "engine/engine.h"
#include "model/bundle.h"
#include "results/record/record.h"
#include "run/plan/input.h"

namespace kvbench::run {
namespace {

Trial make_trial(const GenerateRequest& request, const model::Bundle& bundle) {
  const int64_t limit = bundle.manifest().context_limit;
  const text::FramedContext context(
      bundle.tokenizer(), bundle.framing(request.chat_template, false), request.sample.context);
  Trial trial = ask_within_limit(
      context, std::make_shared<const tasks::Sample>(request.sample),
      {.protocol = request.protocol, .truncation = text::Truncation::kError}, limit);
  if (trial.positions() > limit && !can_pass_limit(request.cell, trial, limit)) {
    throw InputError("{}", describe_overflow(trial, limit));
  }
  return trial;
}

Json counts_of(const engine::KeptPositions& kept) {
  Json counts = Json::array();
  for (const auto& layer : kept) {
    Json& heads = counts.emplace_back(Json::array());
    for (const auto& head : layer) heads.push_back(head.size());
  }
  return counts;
}

}  // namespace

engine::Cell make_cell(std::string_view press, const presses::Budget& budget) {
  if (press == results::kNoContextPress) {
    throw InputError("no_context is a control for configs; here, give an empty --context-file");
  }
  engine::Cell cell{presses::parse_press(press), budget};
  if (budget.ratio && budget.tokens) throw InputError("give --ratio or --token-budget, not both");
  const bool is_uncompressed = cell.press.spec == results::kBaselinePress;
  if (cell.press.takes_budget && !is_uncompressed) {
    if (budget.ratio || budget.tokens) return cell;
    throw InputError("{} needs --ratio or --token-budget", cell.press.spec);
  }
  if (budget.ratio.value_or(0) > 0 || budget.tokens) {
    cell.press.warnings.push_back(
        is_uncompressed ? "the budget is ignored without a --press"
                        : cell.press.spec + " sets its own ratio, so the budget is ignored");
  }
  cell.budget = is_uncompressed ? presses::Budget{.ratio = 0} : presses::Budget{};
  return cell;
}

Generation generate(const GenerateRequest& request) {
  check_utf8(request.sample.question, "the question");
  check_utf8(request.sample.answer_prefix, "the answer prefix");
  const model::ModelOptions machine = model::resolve_options(request.machine);
  const model::Bundle bundle(model::resolve_bundle(request.model));
  const engine::Cell& cell = request.cell;
  presses::check_press(cell.press, bundle.manifest(), cell.budget);
  Trial trial = make_trial(request, bundle);
  engine::Request query = make_query(trial, bundle.tokenizer());
  query.cells = {cell};

  const std::shared_ptr<const model::Model> model = model::load_model(bundle, machine);
  engine::Engine engine(
      *model, {.share = false, .seed = static_cast<uint64_t>(request.seed), .details = true});
  engine::Outcome outcome;
  engine.submit({trial.prompt.context,
                 {std::move(query)},
                 [&](size_t /*query*/, size_t /*cell*/, engine::Outcome done) {
                   outcome = std::move(done);
                 }});
  engine.flush();
  if (!outcome.error.empty()) throw RunError("{}", outcome.error);

  outcome.warnings = answer_warnings(trial, cell, outcome);
  outcome.warnings.insert(outcome.warnings.begin(), cell.press.warnings.begin(),
                          cell.press.warnings.end());
  for (std::string& warning : bundle.warnings(trial.positions())) {
    outcome.warnings.push_back(std::move(warning));
  }
  // Nothing scores this text, so it is only what the model wrote, with no mark of an open trace.
  trial.prompt.in_trace = false;
  std::string text = answer_text(outcome.tokens, trial, bundle.tokenizer());
  return {trial.prompt, std::move(outcome), std::move(text)};
}

Json to_json(const Generation& generation) {
  const engine::Outcome& outcome = generation.outcome;
  Json metrics = outcome.metrics;
  for (const auto& [name, values] : outcome.layer_metrics) metrics[name] = values;
  return {{"text", generation.text},
          {"token_ids", outcome.tokens},
          {"finish_reason", outcome.finish_reason},
          {"context_tokens", generation.prompt.context.size()},
          {"measured_ratio", outcome.measured_ratio},
          {"cache_bytes", outcome.bytes.compressed},
          {"peak_cache_bytes", outcome.bytes.peak},
          {"final_cache_bytes", outcome.bytes.final},
          {"full_cache_bytes", outcome.bytes.full},
          {"decode_seconds", outcome.decode_seconds},
          {"warnings", outcome.warnings},
          {"metrics", metrics},
          {"first_logits", outcome.first_logits},
          {"last_logits", outcome.last_logits},
          {"context_ids", generation.prompt.context},
          {"question_ids", generation.prompt.question},
          {"final_counts", counts_of(outcome.final_kept)},
          {"kept", outcome.kept}};
}

}  // namespace kvbench::run
