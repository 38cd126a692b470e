#include "run/plan/plan.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/hash.h"
#include "base/trace.h"
#include "run/plan/dialogue.h"
#include "run/plan/framed_rows.h"

namespace kvbench::run {
namespace {

// Bounds the prompts in memory. A context with more questions is prefilled more than once.
constexpr int64_t kLargestGroup = 256;

text::Framing framing_of(const Config& config, const tasks::TaskTraits& traits,
                         const model::Bundle& bundle) {
  if (config.is_raw) return text::raw_framing();
  const text::Framing& chosen =
      bundle.framing(config.chat_template.value_or(traits.chat_template), config.thinking);
  text::Framing framing = chosen;
  if (&chosen == &bundle.framing(false, false) && !traits.final_newline) framing.tail.clear();
  return framing;
}

// The framing of a row that holds the chat template already adds at most a start token.
text::Framing framing_within(const tasks::Sample& sample, const std::string& bos) {
  if (sample.system || !sample.later_turns.empty()) {
    throw InputError(
        R"(its text holds the chat template already, so {} cannot be framed; remove the template from the text, or set "chat_template" to "raw")",
        sample.system ? "a system turn" : "later turns");
  }
  return {.head = sample.context.starts_with(bos) ? "" : bos};
}

std::optional<Token> bos_of(const model::Bundle& bundle) {
  const Tokens head = bundle.tokenizer().encode(bundle.framing(false, false).head);
  return head.empty() ? std::nullopt : std::optional(head.front());
}

// The first token of a continuation is predicted during the prefill, out of any press's reach.
SampleInput continuation_input(tasks::Sample sample) {
  text::Prompt prompt;
  prompt.context = std::exchange(sample.context_tokens, {});
  prompt.question = {sample.continuation.front()};
  return {std::make_shared<const tasks::Sample>(std::move(sample)), std::move(prompt)};
}

// Only an explicit max_context_length can ask for more than the model was made for.
bool lifts_limit(const Config& config, const model::Bundle& bundle) {
  return config.max_context_length.value_or(0) > bundle.manifest().context_limit;
}

// max_context_length limits only the context. So once it lifts the model's limit, there is none.
int64_t position_limit(const Config& config, const model::Bundle& bundle) {
  return lifts_limit(config, bundle) ? std::numeric_limits<int64_t>::max()
                                     : bundle.manifest().context_limit;
}

}  // namespace

std::unique_ptr<tasks::Samples> make_samples(const Config& config, size_t task,
                                             const model::Bundle& bundle,
                                             bool checks_every_sample) {
  const text::Tokenizer& tokenizer = bundle.tokenizer();
  text::Framing framing = framing_of(config, config.tasks[task]->traits(), bundle);
  // If the template refuses a system turn, the first sample that has one reports it.
  if (config.system && framing.system) framing = text::with_system_turn(framing, *config.system);
  return at_place(fmt::format("{}: tasks[{}]", config.file, task), [&] {
    return config.tasks[task]->samples(
        {.tokenizer = &tokenizer,
         .framing_tokens = text::framing_overhead(tokenizer, framing),
         .prefix_tokens = std::ssize(tokenizer.encode(trace_end_before(framing.tail, "any"))),
         .context_limit =
             std::max(bundle.manifest().context_limit, config.max_context_length.value_or(0)),
         .bos = bos_of(bundle),
         .seed = static_cast<uint64_t>(config.seed),
         .checks_every_sample = checks_every_sample});
  });
}

Plan::Plan(const Config& config, const model::Bundle& bundle, bool checks_every_sample)
    : config_(&config), bundle_(&bundle) {
  check_presses();
  for (size_t task = 0; task < config.tasks.size(); ++task) {
    samples_.push_back(make_samples(config, task, bundle, checks_every_sample));
    traits_.push_back(config.tasks[task]->traits());
    add_groups(task);
  }
  check_tasks_differ();
}

text::Framing Plan::framing(const ContextGroup& group, const tasks::SampleKey& sample) const {
  return framing_of(*config_, config_->tasks[group.task]->subtask_traits(sample.subtask), *bundle_);
}

void Plan::check_presses() const {
  for (const StudyCell& cell : config_->cells) {
    at_place(fmt::format("{}: {}", config_->file, cell.place), [&] {
      const presses::ConfiguredPress& press = cell.cell.press;
      presses::check_press(press, bundle_->manifest(), cell.cell.budget);
      if (press.reads_question && std::ranges::count(config_->protocols, "question_hidden") > 0) {
        throw InputError(
            "{} reads the question, which the protocol question_hidden keeps from it; set protocol "
            "to question_visible or whole_prompt",
            press.spec);
      }
    });
  }
}

void Plan::check_tasks_differ() const {
  std::map<std::tuple<std::string, std::string, int64_t>, size_t> owners;
  for (size_t task = 0; task < samples_.size(); ++task) {
    const std::string& name = config_->tasks[task].name();
    for (int64_t index = 0; index < samples_[task]->size(); ++index) {
      const tasks::SampleKey key = samples_[task]->key(index);
      const size_t owner =
          owners.try_emplace({name, key.subtask, key.context_length}, task).first->second;
      if (owner == task) continue;
      throw InputError(R"({}: tasks[{}] and tasks[{}] both hold "{}" of {}, so their results )"
                       "would be mixed; give each a config and an output of its own",
                       config_->file, owner, task, key.subtask, name);
    }
  }
}

void Plan::add_groups(size_t task) {
  const tasks::Samples& samples = *samples_[task];
  // A continuation has no question, so protocols do not differ on it.
  const std::vector<std::string> protocols = traits_[task].metric == results::kPerplexityMetric
                                                 ? std::vector{text::protocol_names().front()}
                                                 : config_->protocols;
  for (int64_t first = 0, count = 0; first < samples.size(); first += count) {
    const std::string context = samples.key(first).context_id;
    const int64_t most = std::min(kLargestGroup, samples.size() - first);
    count = 1;
    while (count < most && samples.key(first + count).context_id == context) ++count;
    for (const std::string& protocol : protocols) {
      groups_.push_back({task, first, count, text::parse_protocol(protocol)});
    }
  }
}

std::vector<size_t> Plan::groups_of_context(size_t first) const {
  std::vector<size_t> all;
  for (size_t at = first; at < groups_.size() && groups_[at].task == groups_[first].task &&
                          groups_[at].first == groups_[first].first;
       ++at) {
    all.push_back(at);
  }
  return all;
}

tasks::SampleKey Plan::key(const ContextGroup& group, int64_t member) const {
  return samples_[group.task]->key(group.first + member);
}

std::vector<SampleInput> Plan::inputs(const ContextGroup& group) const {
  const text::PromptOptions options{
      .protocol = group.protocol,
      .max_context_tokens = config_->max_context_length.value_or(0),
      .truncation =
          text::parse_truncation(config_->truncation.value_or(traits_[group.task].truncation)),
      .as_rendered = config_->is_raw};
  std::optional<text::FramedContext> context;
  std::pair<bool, std::optional<std::string>> framed_with;  // is_framed and the system turn
  uint64_t context_hash = 0;
  const auto make_inputs = [&](tasks::Sample sample) {
    if (!sample.continuation.empty()) return std::vector{continuation_input(std::move(sample))};
    if (!sample.system) sample.system = config_->system;
    text::Framing frame = framing(group, sample.key);
    const std::string& bos = bundle_->framing(false, false).head;
    const bool is_framed = holds_turn_of(sample, frame, bos);
    if (is_framed) frame = framing_within(sample, bos);
    const std::string text = std::exchange(sample.context, {});
    if (const std::pair wanted(is_framed, sample.system); !context || wanted != framed_with) {
      framed_with = wanted;
      context.emplace(bundle_->tokenizer(), frame, text, sample.system);
      context_hash = Hasher().add(text).value();
    }
    const auto add_warnings = [&](std::string_view own_context, SampleInput& turn) {
      turn.warnings =
          framing_warnings(own_context, turn.sample->answer_prefix, frame, bos, config_->thinking);
    };
    std::vector<SampleInput> made = ask_sample(*context, std::move(sample), config_->history,
                                               options, position_limit(*config_, *bundle_));
    for (SampleInput& input : made) {
      input.is_framed = is_framed || config_->is_raw;
      input.context_hash = context_hash;
      add_warnings(text, input);
      for (SampleInput& turn : input.later_turns) add_warnings("", turn);
    }
    return made;
  };
  std::vector<SampleInput> inputs;
  for (int64_t member = 0; member < group.count; ++member) {
    at_place(
        fmt::format("{}: tasks[{}]: sample {}", config_->file, group.task, key(group, member).id),
        [&] {
          for (SampleInput& input : make_inputs(samples_[group.task]->at(group.first + member))) {
            check_length(group, input);
            inputs.push_back(std::move(input));
          }
        });
  }
  return inputs;
}

bool Plan::passes_limit(const SampleInput& input) const {
  return input.positions() > position_limit(*config_, *bundle_);
}

std::string Plan::limit_warning() const {
  if (!lifts_limit(*config_, *bundle_)) return "";
  return fmt::format(
      "max_context_length is {}, which passes the model's limit of {} positions; beyond that, even "
      "the uncompressed model may answer badly",
      *config_->max_context_length, bundle_->manifest().context_limit);
}

void Plan::check_length(const ContextGroup& group, const SampleInput& input) const {
  if (!passes_limit(input)) return;
  const int64_t limit = bundle_->manifest().context_limit;
  const std::string overflow = describe_overflow(input, limit);
  if (input.sample->continuation.empty()) {
    throw InputError(
        R"({}; shorten them, set "truncation" to end or middle, or set "max_context_length" above the limit)",
        overflow);
  }
  const std::vector<StudyCell>& cells = config_->cells;
  if (std::ranges::none_of(cells, &StudyCell::is_pressed)) throw InputError("{}", overflow);
  if (!config_->diagnostics.empty()) {
    throw InputError("{}, past which diagnostics have no uncompressed cache to compare with",
                     overflow);
  }
  for (const StudyCell& cell : cells) {
    if (cell.is_baseline() || can_pass_limit(cell.cell, input, limit)) continue;
    if (cell.is_no_context() && !passes_limit(without_context(group, input))) continue;
    throw InputError(
        "{}, which {} cannot pass. That takes a press that renumbers positions, such "
        "as h2o(positions=slot), with a context and a budget within the limit",
        overflow, cell.id);
  }
}

SampleInput Plan::without_context(const ContextGroup& group, const SampleInput& input) const {
  const tasks::Sample& sample = *input.sample;
  // Where the framing has no head, the question is all that there is to prefill.
  if (!sample.continuation.empty()) {
    text::Prompt prompt;
    prompt.question = input.prompt.question;
    if (const std::optional<Token> bos = bos_of(*bundle_)) prompt.context = {*bos};
    if (prompt.context.empty()) std::swap(prompt.context, prompt.question);
    return {input.sample, std::move(prompt)};
  }
  text::Framing frame = framing(group, sample.key);
  if (input.is_framed) frame.tail.clear();
  Turns turns;
  for (size_t index = 0; index < input.turns(); ++index) turns.push_back(input.at(index).sample);
  SampleInput bare = ask_within_limit(
      text::FramedContext(bundle_->tokenizer(), frame, ""), turns, input.keeps_answers,
      {.protocol = group.protocol, .as_rendered = input.as_rendered},
      std::numeric_limits<int64_t>::max());
  bare.turn = input.turn;
  return bare;
}

int64_t Plan::repeats(const ContextGroup& group) const {
  return traits_[group.task].metric == results::kPerplexityMetric ? 1 : config_->repeats;
}

engine::Request Plan::request(const ContextGroup& group, const SampleInput& input,
                              int64_t repeat) const {
  engine::Request request = make_request(input, bundle_->tokenizer());
  request.recompress = config_->recompress && input.turns() > 1;
  for (size_t index = 0; index < input.turns(); ++index) {
    const SampleInput& turn = input.at(index);
    engine::Decoding& decoding =
        index == 0 ? request.decoding : request.later_turns[index - 1].decoding;
    if (turn.sample->forbids_empty_answer) {
      decoding.barred_first = bundle_->manifest().stop_ids;
      decoding.barred_first.push_back(bundle_->tokenizer().encode("\n").back());
    }
    Hasher seed;
    seed.add(config_->seed).add(config_->tasks[group.task].name());
    seed.add(input.sample->key.id).add(repeat);
    if (turn.turn > 0) seed.add(turn.turn);
    decoding.sampling_seed = seed.value();
  }
  return request;
}

results::CellInfo Plan::cell_info(const ContextGroup& group, const tasks::SampleKey& sample,
                                  const StudyCell& cell) const {
  const tasks::TaskTraits traits = config_->tasks[group.task]->subtask_traits(sample.subtask);
  return {.model = bundle_->manifest().source,
          .task = config_->tasks[group.task].name(),
          .subtask = sample.subtask,
          .variant = traits.variant,
          .context_length =
              sample.context_length > 0 ? std::optional(sample.context_length) : std::nullopt,
          .protocol = text::protocol_names()[static_cast<size_t>(group.protocol)],
          .cell_id = cell.id,
          .press = cell.spec,
          .label = cell.label,
          .compression_ratio = cell.is_no_context() ? std::nullopt : cell.cell.budget.ratio,
          .token_budget = cell.cell.budget.tokens,
          .metric = traits.metric,
          .higher_is_better = traits.higher_is_better,
          .params = {cell.cell.press.params},
          .byte_budget = {cell.byte_budget}};
}

}  // namespace kvbench::run
