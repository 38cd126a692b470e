#include "run/plan/fingerprint.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "base/json.h"
#include "run/build_id.h"

namespace kvbench::run {
namespace {

std::string part(std::string_view text) { return results::short_hash(Hasher().add(text)); }

results::Description describe(const Plan& plan, const SampleInput& input,
                              const tasks::TaskTraits& traits) {
  const tasks::Sample& sample = *input.sample;
  const Config& config = plan.config();
  results::Description description{
      {"dtype", config.machine.dtype},
      {"seed", std::to_string(config.seed)},
      {"stop_ids", dump_json(plan.bundle().manifest().stop_ids)},
      {"context", results::hash_value(Hasher().add(input.context_hash))},
      {"question", results::hash_value(Hasher().add(sample.question))},
      {"answer_prefix", results::hash_value(Hasher().add(sample.answer_prefix))},
      {"evidence", results::hash_value(results::hash_list(sample.evidence))},
      {"answers", results::hash_value(results::hash_list(sample.answers))},
      {"classes", results::hash_value(results::hash_list(sample.classes))},
      {"metrics", results::hash_value(Hasher().add(dump_json(sample.metrics)))},
      {"scorer_revision", std::to_string(traits.scorer_revision)}};
  if (!sample.continuation.empty()) return description;
  description.insert({{"max_new_tokens", std::to_string(sample.max_new_tokens)},
                      {"stop", dump_json(sample.stop)},
                      {"ignore_eos", dump_json(sample.ignore_eos)},
                      {"sampling.temperature", dump_json(config.sampling.temperature)},
                      {"sampling.top_p", dump_json(config.sampling.top_p)},
                      {"sampling.top_k", dump_json(config.sampling.top_k)}});
  return description;
}

// The form must stay that of kvbench 0.1, whose records are recognised by nothing else.
std::string fingerprint(const Plan& plan, const InputDigest& input, const StudyCell& cell) {
  const Config& config = plan.config();
  const engine::EngineOptions engine = config.engine_options();
  return part(plan.bundle().manifest().digest) + part(input.prompt) +
         results::short_hash(Hasher().add(cell.id).add(
             presses::revision_on(plan.bundle().manifest(), cell.cell.press))) +
         input.decoding + input.scoring + results::short_hash(Hasher().add(config.seed)) +
         part(config.machine.dtype) + (engine.kl ? "K" : "") + (engine.attention_loss ? "L" : "");
}

}  // namespace

InputDigest digest_input(const Plan& plan, const ContextGroup& group, const SampleInput& input) {
  const tasks::Sample& sample = *input.sample;
  const engine::Sampling& sampling = plan.config().sampling;
  const tasks::TaskTraits traits =
      plan.config().tasks[group.task]->subtask_traits(sample.key.subtask);
  const std::string decoding =
      sample.continuation.empty()
          ? fmt::format("{} {} {} {} {}", sample.max_new_tokens, sample.ignore_eos,
                        sampling.temperature, sampling.top_p, sampling.top_k)
          : "";
  Hasher prompt;
  prompt.add(input.prompt.context).add(input.prompt.question).add(sample.continuation);
  const auto protocol = static_cast<size_t>(group.protocol);
  return {
      .sample = sample.key,
      .prompt = prompt.hex(),
      .decoding = results::short_hash(
          results::hash_list(sample.stop).add(decoding).add(text::protocol_names()[protocol])),
      .scoring = results::short_hash(
          results::hash_list(sample.answers).add(traits.metric).add(traits.variant)),
      .description = dump_json(describe(plan, input, traits)),
      .passes_limit = plan.passes_limit(input),
      .context_tokens = std::ssize(input.prompt.context),
      .answer_length = input.answer_length(),
      .may_end_early = sample.continuation.empty() && (!sample.ignore_eos || !sample.stop.empty()),
      .starts_in_trace = input.prompt.in_trace,
      .forbids_empty_answer = sample.forbids_empty_answer};
}

results::Record planned_record(const Plan& plan, const ContextGroup& group,
                               const InputDigest& input, const StudyCell& cell) {
  return {.cell = plan.cell_info(group, input.sample, cell),
          .fingerprint = fingerprint(plan, input, cell),
          .description = input.description,
          .build = build_id(),
          .context_id = input.sample.context_id,
          .sample_id = input.sample.id,
          .prompt_hash = input.prompt};
}

results::Mismatches changes_since(const results::Record& stored, const results::Record& planned,
                                  const results::Description& earlier) {
  if (stored.fingerprint == planned.fingerprint && stored.description == planned.description) {
    return {};
  }
  if (results::model_part_of(stored.fingerprint).empty()) {
    return {{.key = "fingerprint", .name = "the form of the fingerprint"}};
  }
  results::Description description = results::description_of(stored);
  description.insert(earlier.begin(), earlier.end());
  return results::mismatches(description, results::description_of(planned));
}

}  // namespace kvbench::run
