#include "run/plan/fingerprint.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "base/json.h"
#include "run/build_id.h"

namespace kvbench {
namespace {

std::string part(std::string_view text) { return short_hash(Hasher().add(text)); }

Description describe(const Plan& plan, const Trial& trial, const TaskTraits& traits) {
  const Sample& sample = *trial.sample;
  const Config& config = plan.config();
  Description description{{"dtype", config.machine.dtype},
                          {"seed", std::to_string(config.seed)},
                          {"stop_ids", dump_json(plan.bundle().manifest().stop_ids)},
                          {"context", hash_value(Hasher().add(trial.context_hash))},
                          {"question", hash_value(Hasher().add(sample.question))},
                          {"answer_prefix", hash_value(Hasher().add(sample.answer_prefix))},
                          {"evidence", hash_value(hash_list(sample.evidence))},
                          {"answers", hash_value(hash_list(sample.answers))},
                          {"classes", hash_value(hash_list(sample.classes))},
                          {"metrics", hash_value(Hasher().add(dump_json(sample.metrics)))},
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

// Its form is that of kvbench 0.1, whose lines have nothing else to be recognised by.
std::string fingerprint(const Plan& plan, const TrialDigest& trial, const StudyCell& cell) {
  const Config& config = plan.config();
  const EngineOptions engine = config.engine_options();
  return part(plan.bundle().manifest().digest) + part(trial.prompt) +
         short_hash(
             Hasher().add(cell.id).add(revision_on(plan.bundle().manifest(), cell.cell.press))) +
         trial.decoding + trial.scoring + short_hash(Hasher().add(config.seed)) +
         part(config.machine.dtype) + (engine.kl ? "K" : "") + (engine.attention_loss ? "L" : "");
}

}  // namespace

TrialDigest digest_trial(const Plan& plan, const Group& group, const Trial& trial) {
  const Sample& sample = *trial.sample;
  const Sampling& sampling = plan.config().sampling;
  const TaskTraits traits = plan.config().tasks[group.task]->subtask_traits(sample.key.subtask);
  const std::string decoding =
      sample.continuation.empty()
          ? fmt::format("{} {} {} {} {}", sample.max_new_tokens, sample.ignore_eos,
                        sampling.temperature, sampling.top_p, sampling.top_k)
          : "";
  Hasher prompt;
  prompt.add(trial.prompt.context).add(trial.prompt.question).add(sample.continuation);
  const auto protocol = static_cast<size_t>(group.protocol);
  return {
      .sample = sample.key,
      .prompt = prompt.hex(),
      .decoding = short_hash(hash_list(sample.stop).add(decoding).add(protocol_names()[protocol])),
      .scoring = short_hash(hash_list(sample.answers).add(traits.metric).add(traits.variant)),
      .description = description_json(describe(plan, trial, traits)),
      .passes_limit = plan.passes_limit(trial),
      .context_tokens = std::ssize(trial.prompt.context),
      .answer_length = trial.answer_length(),
      .may_end_early = sample.continuation.empty() && (!sample.ignore_eos || !sample.stop.empty()),
      .starts_in_trace = trial.prompt.in_trace,
      .forbids_empty_answer = sample.forbids_empty_answer};
}

Record planned_line(const Plan& plan, const Group& group, const TrialDigest& trial,
                    const StudyCell& cell) {
  return {.cell = plan.cell_info(group, trial.sample, cell),
          .fingerprint = fingerprint(plan, trial, cell),
          .description = trial.description,
          .build = build_id(),
          .context_id = trial.sample.context_id,
          .sample_id = trial.sample.id,
          .prompt_hash = trial.prompt};
}

Mismatches changes_since(const Record& stored, const Record& planned, const Description& earlier) {
  if (stored.fingerprint == planned.fingerprint && stored.description == planned.description) {
    return {};
  }
  if (model_part_of(stored.fingerprint).empty()) {
    return {{.key = "fingerprint", .name = "the form of the fingerprint"}};
  }
  Description description = description_of(stored);
  description.insert(earlier.begin(), earlier.end());
  return mismatches(description, description_of(planned));
}

}  // namespace kvbench
