#include "run/tools/explain.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/errors.h"
#include "base/suggest.h"
#include "engine/engine.h"
#include "results/record/record_reader.h"
#include "run/config/trust.h"
#include "run/plan/fingerprint.h"
#include "run/plan/plan.h"

namespace kvbench::run {
namespace {

[[noreturn]] void reject_name(const ExplainOptions& options, std::string_view kind,
                              const std::string& given, const std::set<std::string>& known) {
  constexpr size_t kMostListed = 20;
  std::vector<std::string> names(known.begin(), known.end());
  if (suggestion(given, names).empty()) names.resize(std::min(names.size(), kMostListed));
  throw InputError("{}: {}", options.folder.string(), unknown_name(kind, given, names));
}

results::Record find_record(const ExplainOptions& options) {
  std::set<std::string> samples;
  std::set<std::string> cells;
  std::set<int64_t> turns;
  std::map<std::string, results::Record> found;
  results::read_records(options.folder / results::kPredictionsFile,
                        [&](const results::Record& record, results::LinePlace /*line*/) {
                          const results::CellInfo& cell = record.cell;
                          if (options.task.value_or(cell.task) != cell.task) return;
                          if (options.protocol.value_or(cell.protocol) != cell.protocol) return;
                          samples.insert(record.sample_id);
                          if (record.sample_id != options.sample || record.repeat != 0) return;
                          cells.insert(cell.cell_id);
                          if (cell.cell_id != options.cell) return;
                          turns.insert(record.turn);
                          if (record.turn != options.turn) return;
                          found[fmt::format("--task {} --protocol {}", cell.task, cell.protocol)] =
                              record;
                        });
  if (cells.empty()) reject_name(options, "sample", options.sample, samples);
  if (turns.empty()) reject_name(options, "cell", options.cell, cells);
  if (found.empty()) {
    throw InputError("{}: sample {} has no record of turn {}; --turn may be {}",
                     options.folder.string(), options.sample, options.turn, fmt::join(turns, ", "));
  }
  if (found.size() == 1) return found.begin()->second;
  std::vector<std::string> flags;
  flags.reserve(found.size());
  for (const auto& entry : found) flags.push_back(entry.first);
  throw InputError("{} has this sample more than once; add {}", options.folder.string(),
                   fmt::join(flags, " or "));
}

const StudyCell& find_cell(const Config& config, const std::string& id) {
  const auto cell = std::ranges::find(config.cells, id, &StudyCell::id);
  if (cell == config.cells.end()) {
    throw InputError("{}: the folder's last config no longer has the cell {}", config.file, id);
  }
  if (!cell->is_pressed()) throw InputError("{} has no press whose choice could be explained", id);
  return *cell;
}

// Makes a group that holds only the record's sample.
ContextGroup find_group(const Plan& plan, const results::Record& record, const StudyCell& cell) {
  for (const ContextGroup& group : plan.groups()) {
    for (int64_t member = 0; member < group.count; ++member) {
      const tasks::SampleKey key = plan.key(group, member);
      if (key.id != record.sample_id) continue;
      if (results::cell_key(plan.cell_info(group, key, cell)) != results::cell_key(record.cell))
        continue;
      return {group.task, group.first + member, 1, group.protocol};
    }
  }
  throw InputError("{}: the folder's last config no longer has the sample {}", plan.config().file,
                   record.sample_id);
}

// Gives the input that has the record's turn. Its later turns stay, since a byte budget covers
// them.
SampleInput find_input(const Plan& plan, const ContextGroup& group, const results::Record& record) {
  for (SampleInput& input : plan.inputs(group)) {
    const int64_t later = record.turn - input.turn;
    if (later < 0 || later > std::ssize(input.later_turns)) continue;
    return std::move(input);
  }
  throw InputError("{}: sample {} no longer has turn {}", plan.config().file, record.sample_id,
                   record.turn);
}

// Answers without the press, with it, and, if there is evidence, with the evidence put back.
std::vector<engine::Outcome> answer_again(const Plan& plan, const ContextGroup& group,
                                          const SampleInput& input, const StudyCell& cell,
                                          const std::vector<int32_t>& evidence) {
  std::vector<engine::Request> requests(evidence.empty() ? 2 : 3, plan.request(group, input, 0));
  for (engine::Request& request : requests) request.cells = {cell.cell};
  requests.front().cells = {plan.config().cells.front().cell};
  requests.back().evidence = evidence;
  requests.back().restore_evidence = !evidence.empty();

  const Config& config = plan.config();
  return answer_job(*model::load_model(plan.bundle(), config.machine),
                    {.memory_limit = config.memory_limit,
                     .seed = static_cast<uint64_t>(config.seed),
                     .sampling = config.sampling,
                     .details = true},
                    input.job(std::move(requests)));
}

// A press that evicts only while decoding is shown by what it left at the end, as in its record.
const engine::KeptPositions& positions_to_show(const engine::Outcome& outcome,
                                               size_t context_tokens) {
  for (const auto& layer : outcome.kept) {
    for (const std::vector<int32_t>& head : layer) {
      if (head.size() < context_tokens) return outcome.kept;
    }
  }
  return outcome.final_kept;
}

void measure_kept(const engine::KeptPositions& kept, const model::Manifest& model,
                  Explanation& explanation) {
  const std::vector<int32_t>& evidence = explanation.evidence;
  std::vector<double>& shares = explanation.kept_share;
  shares.resize(explanation.pieces.size());
  double heads = 0;
  for (size_t index = 0; index < kept.size(); ++index) {
    if (!model.layers[index].pressed) continue;
    explanation.layers.push_back(index);
    const auto& layer = kept[index];
    double found = 0;
    for (const std::vector<int32_t>& head : layer) {
      ++heads;
      for (const int32_t position : head) {
        if (std::cmp_less(position, shares.size())) ++shares[position];
        if (std::ranges::binary_search(evidence, position)) ++found;
      }
    }
    if (evidence.empty()) continue;
    explanation.evidence_kept.push_back(found /
                                        static_cast<double>(layer.size() * evidence.size()));
  }
  for (double& share : shares) share /= heads;
}

Explanation explain_input(const Plan& plan, const ContextGroup& group, const SampleInput& input,
                          const StudyCell& cell, int64_t record_turn) {
  const int64_t index = record_turn - input.turn;
  const SampleInput& turn = input.at(index);
  const tasks::Sample& sample = *turn.sample;
  const text::Tokenizer& tokenizer = plan.bundle().tokenizer();
  const auto scored = [&](const engine::Outcome& outcome) {
    if (!outcome.error.empty()) throw RunError("{}", outcome.error);
    ScoredAnswer answer;
    if (sample.continuation.empty()) {
      answer.text = answer_text(outcome.tokens, turn, tokenizer);
    }
    answer.score = plan.config().tasks[group.task]->score(
        sample, {answer.text, outcome.negative_log_likelihood});
    return answer;
  };
  Explanation explanation;
  explanation.context = input.prompt.context;
  std::vector<engine::Outcome> outcomes;  // of that turn
  for (engine::Outcome& outcome : answer_again(plan, group, input, cell, turn.prompt.evidence)) {
    if (outcomes.empty()) {
      explanation.turns.push_back(
          {input.at(outcome.turn).prompt.question, outcome.tokens, outcome.first_logits});
    }
    if (outcome.turn == index) outcomes.push_back(std::move(outcome));
  }
  explanation.question = sample.question;
  explanation.answers = sample.answers;
  explanation.evidence = turn.prompt.evidence;
  explanation.uncompressed = scored(outcomes[0]);
  explanation.pressed = scored(outcomes[1]);
  for (const Token token : input.prompt.context) {
    explanation.pieces.push_back(tokenizer.piece(token));
  }
  measure_kept(positions_to_show(outcomes[1], input.prompt.context.size()),
               plan.bundle().manifest(), explanation);
  if (outcomes.size() == 2) {
    explanation.warnings.emplace_back("the sample has no evidence in its context to put back");
  } else if (outcomes[2].error.empty()) {
    explanation.restored = scored(outcomes[2]);
  } else {
    explanation.warnings.push_back("the evidence could not be put back: " + outcomes[2].error);
  }
  return explanation;
}

}  // namespace

Explanation explain(const ExplainOptions& options) {
  const results::Record record = find_record(options);
  Config config = read_trusted_config(options.folder, options.cell, options.approve);
  config.machine = model::resolve_options({.dtype = config.machine.dtype});
  const StudyCell& cell = find_cell(config, options.cell);
  const model::Bundle bundle(model::resolve_bundle(config.model));
  const Plan plan(config, bundle);
  const ContextGroup group = find_group(plan, record, cell);
  const SampleInput input = find_input(plan, group, record);
  const InputDigest digest = digest_turns(plan, group, input).at(record.turn - input.turn);
  const results::Mismatches changes =
      changes_since(record, planned_record(plan, group, digest, cell));
  if (!changes.empty() && !results::needs_only_rescoring(changes)) {
    throw InputError("{}: {} changed since the sample was answered{}", options.folder.string(),
                     results::mismatch_names(changes), results::mismatch_details(changes));
  }
  if (plan.passes_limit(input)) {
    throw InputError("sample {} passes the model's limit, so it has no uncompressed answer",
                     options.sample);
  }
  Explanation explanation = explain_input(plan, group, input, cell, record.turn);
  for (std::string& warning :
       bundle.warnings(input.positions(), config.sampling.temperature == 0)) {
    explanation.warnings.push_back(std::move(warning));
  }
  if (record.ok() && explanation.pressed.text != record.prediction) {
    explanation.warnings.push_back(
        fmt::format(R"(the recorded answer was another: "{}")", record.prediction));
  }
  return explanation;
}

}  // namespace kvbench::run
