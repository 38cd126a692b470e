#include "run/plan/fingerprint.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.h"
#include "base/json.h"
#include "run/build_id.h"

namespace kvbench::run {
namespace {

std::string part(std::string_view text) { return results::short_hash(Hasher().add(text)); }

results::Description describe(const Plan& plan, const SampleInput& input, size_t index,
                              const tasks::TaskTraits& traits) {
  const tasks::Sample& sample = *input.at(index).sample;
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
  description.insert(
      {{"max_new_tokens", std::to_string(sample.max_new_tokens)},
       {"stop", dump_json(sample.stop)},
       {"ignore_eos", dump_json(sample.ignore_eos)},
       {"sampling.temperature", dump_json(config.sampling.temperature)},
       {"sampling.top_p", dump_json(config.sampling.top_p)},
       {"sampling.top_k", dump_json(config.sampling.top_k)},
       {"system", sample.system ? results::hash_value(Hasher().add(*sample.system)) : "null"},
       {"protected", results::hash_value(results::hash_list(sample.protected_pieces))}});
  if (input.at(index).turn > 0) description["history"] = config.history;
  if (index == 0) return description;
  Hasher earlier;
  for (size_t before = 0; before < index; ++before) {
    const tasks::Sample& turn = *input.at(before).sample;
    earlier.add(turn.question).add(turn.answer_prefix).add(turn.gold_reply.value_or(""));
  }
  description["earlier_turns"] = results::hash_value(earlier);
  description["recompress"] = dump_json(config.recompress);
  return description;
}

Hasher hash_decoding(const tasks::Sample& sample, const engine::Sampling& sampling,
                     text::Protocol protocol) {
  const std::string decoding =
      sample.continuation.empty()
          ? fmt::format("{} {} {} {} {}", sample.max_new_tokens, sample.ignore_eos,
                        sampling.temperature, sampling.top_p, sampling.top_k)
          : "";
  return results::hash_list(sample.stop)
      .add(decoding)
      .add(text::protocol_names()[static_cast<size_t>(protocol)]);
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

std::vector<InputDigest> digest_turns(const Plan& plan, const ContextGroup& group,
                                      const SampleInput& input) {
  const Config& config = plan.config();
  const tasks::TaskTraits traits =
      config.tasks[group.task]->subtask_traits(input.sample->key.subtask);
  Hasher prompt;
  prompt.add(input.prompt.context).add(input.prompt.question).add(input.sample->continuation);
  if (!input.prompt.protected_positions.empty()) prompt.add(input.prompt.protected_positions);
  std::vector<InputDigest> digests;
  for (size_t index = 0; index < input.turns(); ++index) {
    const SampleInput& turn = input.at(index);
    const tasks::Sample& sample = *turn.sample;
    Hasher decoding = hash_decoding(sample, config.sampling, group.protocol);
    if (index > 0) {
      prompt.add(config.history).add(turn.prompt.question);
      decoding.add(config.recompress ? "recompress" : "");
      // The model's own answers are part of this prompt, and so is whatever ended them.
      if (input.keeps_answers) decoding.add(digests.back().decoding);
    }
    digests.push_back(
        {.sample = input.sample->key,
         .prompt = prompt.hex(),
         .decoding = results::short_hash(decoding),
         .scoring = results::short_hash(
             results::hash_list(sample.answers).add(traits.metric).add(traits.variant)),
         .description = dump_json(describe(plan, input, index, traits)),
         .passes_limit = plan.passes_limit(input),
         .positions = input.positions(),
         .context_tokens = std::ssize(input.prompt.context),
         .answer_length = turn.answer_length(),
         .may_end_early =
             sample.continuation.empty() && (!sample.ignore_eos || !sample.stop.empty()),
         .starts_in_trace = turn.prompt.in_trace,
         .forbids_empty_answer = sample.forbids_empty_answer,
         .turn = turn.turn,
         .is_scored = turn.is_scored,
         .follows = index > 0});
  }
  return digests;
}

std::vector<std::span<const InputDigest>> by_input(std::span<const InputDigest> digests) {
  std::vector<std::span<const InputDigest>> inputs;
  for (auto first = digests.begin(); first != digests.end(); first += std::ssize(inputs.back())) {
    inputs.emplace_back(first, std::find_if(first + 1, digests.end(),
                                            [](const InputDigest& turn) { return !turn.follows; }));
  }
  return inputs;
}

results::Record planned_record(const Plan& plan, const ContextGroup& group,
                               const InputDigest& input, const StudyCell& cell) {
  return {.cell = plan.cell_info(group, input.sample, cell),
          .fingerprint = fingerprint(plan, input, cell),
          .description = input.description,
          .build = build_id(),
          .context_id = input.sample.context_id,
          .sample_id = input.sample.id,
          .turn = input.turn,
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
