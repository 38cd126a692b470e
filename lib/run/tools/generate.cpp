#include "run/tools/generate.h"

#include <memory>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "base/utf8.h"
#include "engine/engine.h"
#include "model/bundle.h"
#include "results/record/record.h"
#include "run/plan/dialogue.h"
#include "run/plan/input.h"

namespace kvbench::run {
namespace {

SampleInput make_input(const GenerateOptions& options, const model::Bundle& bundle) {
  const int64_t limit = bundle.manifest().context_limit;
  const text::FramedContext context(
      bundle.tokenizer(),
      options.is_raw ? text::raw_framing() : bundle.framing(options.chat_template, false),
      options.sample.context, options.sample.system);
  SampleInput input = std::move(ask_sample(context, options.sample, "none",
                                           {.protocol = options.protocol,
                                            .truncation = text::Truncation::kError,
                                            .as_rendered = options.is_raw},
                                           limit)
                                    .front());
  input.is_framed = options.is_raw;
  if (input.positions() > limit && !can_pass_limit(options.cell, input, limit)) {
    throw InputError("{}", describe_overflow(input, limit));
  }
  return input;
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

Generation generate(const GenerateOptions& options) {
  check_utf8(options.sample.question, "the question");
  check_utf8(options.sample.answer_prefix, "the answer prefix");
  check_utf8(options.sample.system.value_or(""), "the system turn");
  for (const std::string& piece : options.sample.protected_pieces) {
    check_utf8(piece, "a protected piece");
  }
  const model::ModelOptions machine = model::resolve_options(options.machine);
  const model::Bundle bundle(model::resolve_bundle(options.model));
  const engine::Cell& cell = options.cell;
  presses::check_press(cell.press, bundle.manifest(), cell.budget);
  SampleInput input = make_input(options, bundle);
  engine::Request request = make_request(input, bundle.tokenizer());
  request.cells = {cell};

  const std::shared_ptr<const model::Model> model = model::load_model(bundle, machine);
  engine::Outcome outcome =
      answer_job(*model,
                 {.share = false, .seed = static_cast<uint64_t>(options.seed), .details = true},
                 input.job({request}))
          .front();
  if (!outcome.error.empty()) throw RunError("{}", outcome.error);

  outcome.warnings = answer_warnings(input, cell, outcome);
  outcome.warnings.insert(outcome.warnings.begin(), cell.press.warnings.begin(),
                          cell.press.warnings.end());
  for (std::string& warning : bundle.warnings(input.positions())) {
    outcome.warnings.push_back(std::move(warning));
  }
  // Nothing scores this text, so it is only what the model wrote, with no mark of an open trace.
  input.prompt.in_trace = false;
  std::string text = answer_text(outcome.tokens, input, bundle.tokenizer());
  return {input.prompt, std::move(outcome), std::move(text)};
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
          {"read_bytes", outcome.bytes.read > 0 ? Json(outcome.bytes.read) : Json()},
          {"state_bytes", outcome.bytes.state > 0 ? Json(outcome.bytes.state) : Json()},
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
