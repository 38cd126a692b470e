#include <algorithm>
#include <functional>
#include <utility>

#include "base/hash.h"
#include "base/interrupt.h"
#include "tasks/options.h"
#include "tasks/ruler/generator.h"
#include "tasks/ruler/published.h"
#include "tasks/scoring/metrics.h"
#include "tasks/series.h"
#include "tasks/source.h"

namespace kvbench::tasks::ruler {
namespace {

constexpr int64_t kDefaultSamples = 500;
constexpr int64_t kMostSamples = 100'000;

int64_t samples_held(const Recipe& recipe) {
  if (recipe.text("family") != "qa") return kMostSamples;
  return std::ssize(qa_corpus(recipe.text("dataset")).questions);
}

std::unique_ptr<Generator> make_generator(const GeneratorSetting& setting) {
  const std::string& family = setting.recipe.text("family");
  if (family == "niah") return make_niah(setting);
  if (family == "vt") return make_vt(setting);
  if (family == "cwe") return make_cwe(setting);
  if (family == "fwe") return make_fwe(setting);
  return make_qa(setting);
}

// The samples of one subtask at one length.
class Series {
 public:
  Series(const Recipe& recipe, int64_t length, int64_t samples, const AnswerOptions& answer,
         const TaskSetting& setting)
      : count(samples),
        recipe_(&recipe),
        length_(length),
        answer_(&answer),
        setting_(setting),
        // The seed leaves out the length, so that all lengths ask the same questions.
        seed_(Hasher().add(setting.seed).add(recipe.name).value()),
        generator_(make_generator({recipe, *setting.tokenizer, length, seed_})) {}

  SampleKey key(int64_t number) const { return numbered_key(recipe_->name, length_, number); }

  Sample at(int64_t number) const {
    const auto tokens = [&](int64_t filler) { return total_tokens(make(number, filler)); };
    return make(number, fit_filler(generator_->least_filler(number), length_, tokens));
  }

  // The questions of a corpus come article by article, so they are no independent draws.
  SampleOutline outline(int64_t number) const {
    return recipe_->text("family") == "qa" ? SampleOutline{} : SampleOutline{.draw = number};
  }

  // Returns the context length if the sample fits it, and else the length that it needs.
  int64_t length_needed(int64_t number) const {
    const Sample shortest = make(number, generator_->least_filler(number));
    return most_tokens(shortest) > length_ ? std::max(length_, total_tokens(shortest)) : length_;
  }

  // Returns the context length if all samples fit it, and else the length that the longest needs.
  int64_t length_needed() const {
    int64_t needed = length_;
    for (int64_t number = 0; number < count; ++number) {
      check_interrupt();
      needed = std::max(needed, length_needed(number));
    }
    return needed;
  }

  int64_t count;

 private:
  Sample make(int64_t number, int64_t filler) const {
    const Random random(Hasher().add(seed_).add(number).value());
    Prompt made = generator_->generate(number, filler, random);
    Sample sample{.key = key(number),
                  .answers = std::move(made.answers),
                  .evidence = std::move(made.evidence),
                  .max_new_tokens = recipe_->count("tokens_to_generate"),
                  .metrics = std::move(made.metrics)};
    split_prompt(made.text, *recipe_, sample);
    answer_->apply(sample);
    return sample;
  }

  int64_t total_tokens(const Sample& sample) const {
    return setting_.framing_tokens + setting_.prefix_tokens +
           ruler::total_tokens(sample, *setting_.tokenizer);
  }

  // An upper bound that needs no tokenizer: one token for each byte, and one for the space that
  // some tokenizers put before a text.
  int64_t most_tokens(const Sample& sample) const {
    const auto tokens = [](const std::string& text) { return std::ssize(text) + 1; };
    return setting_.framing_tokens + setting_.prefix_tokens + tokens(sample.context) +
           tokens(sample.question) + tokens(sample.answer_prefix) + sample.max_new_tokens;
  }

  const Recipe* recipe_;
  int64_t length_;
  const AnswerOptions* answer_;
  TaskSetting setting_;
  uint64_t seed_;
  std::unique_ptr<Generator> generator_;
};

class RulerSamples : public Samples {
 public:
  // `refuse` is given a context length that a sample does not fit.
  RulerSamples(std::vector<Series> series, std::function<void(int64_t)> refuse)
      : series_(std::move(series)), refuse_(std::move(refuse)) {}

  int64_t size() const override { return count_samples(series_); }

  SampleKey key(int64_t index) const override {
    const auto [series, number] = locate_sample(series_, index);
    return series.key(number);
  }

  Sample at(int64_t index) const override {
    const auto [series, number] = locate_sample(series_, index);
    const int64_t length = series.key(number).context_length;
    if (series.length_needed(number) > length) refuse_(length);
    return series.at(number);
  }

  SampleOutline outline(int64_t index) const override {
    const auto [series, number] = locate_sample(series_, index);
    return series.outline(number);
  }

 private:
  std::vector<Series> series_;
  std::function<void(int64_t)> refuse_;
};

class Ruler : public Task {
 public:
  void declare(Params& params) override {
    params.add("subtasks", subtasks_, subtask_names(), "Which of the 13 subtasks to run.");
    params.add("context_lengths", context_lengths_, between(1, kMostTokens),
               "Tokens of the whole prompt, its chat framing and the longest answer together.");
    params.add("samples", samples_, between(1, kMostSamples),
               "The number of samples for each subtask and length. By default 500, and for qa_2 "
               "the 103 that it has.");
    params.add("source", source_, Choices{},
               "generated, or published rows: a file, a folder or a data set on the hub, such as "
               "kvpress's simonjegou/ruler.");
    declare_variant(params, variant_, "Whose clean-up of predictions precedes scoring.");
    answer_.declare(params);
  }

  void prepare(const std::filesystem::path& folder) override {
    check_distinct("subtasks", subtasks_);
    check_distinct("context_lengths", context_lengths_);
    answer_.check();
    if (source_ != kGenerated) {
      source_ = resolve_source(folder, source_);
      if (!is_on_hub(source_)) local_samples_ = published();
      return;
    }
    for (const std::string& subtask : subtasks_) {
      const int64_t held = samples_held(find_recipe(subtask));
      if (samples_ > held) {
        throw InputError("samples is {}, but {} holds only {} questions", *samples_, subtask, held);
      }
    }
  }

  TaskTraits traits() const override {
    return {.variant = variant_, .metric = "string_match", .subtasks = subtask_names()};
  }

  std::unique_ptr<Samples> samples(const TaskSetting& setting) const override {
    check_within_limit("ruler", context_lengths_, setting);
    if (source_ != kGenerated) {
      return std::make_unique<FileSamples>(local_samples_ ? *local_samples_ : published());
    }
    std::vector<Series> all;
    for (const int64_t length : context_lengths_) {
      if (setting.checks_every_sample) check_length(length, setting);
      for (const std::string& subtask : subtasks_) all.push_back(series(subtask, length, setting));
    }
    return std::make_unique<RulerSamples>(
        std::move(all), [this, setting](int64_t length) { check_length(length, setting); });
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    return ruler_score(sample.key.subtask, variant_, prediction.text, sample.answers);
  }

 private:
  FileSamples published() const {
    return published_samples({source_, subtasks_, context_lengths_, samples_}, answer_);
  }

  Series series(const std::string& subtask, int64_t length, const TaskSetting& setting) const {
    const Recipe& recipe = find_recipe(subtask);
    const int64_t count = samples_.value_or(std::min(kDefaultSamples, samples_held(recipe)));
    return {recipe, length, count, answer_, setting};
  }

  // This must loop, because cwe switches to a longer example at larger context lengths.
  int64_t least_length(const std::string& subtask, int64_t from, const TaskSetting& setting) const {
    while (true) {
      const int64_t needed = series(subtask, from, setting).length_needed();
      if (needed == from) return needed;
      from = needed;
    }
  }

  void check_length(int64_t length, const TaskSetting& setting) const {
    std::vector<std::string> faults;
    for (const std::string& subtask : subtasks_) {
      const int64_t least = least_length(subtask, length, setting);
      if (least > length) faults.push_back(fmt::format("{} needs at least {}", subtask, least));
    }
    if (faults.empty()) return;
    throw InputError("ruler: context length {} is too short for the prompt and its answer: {}",
                     length, join(faults, ", "));
  }

  std::vector<std::string> subtasks_ = subtask_names();
  std::vector<int64_t> context_lengths_{4096};
  std::optional<int64_t> samples_;
  std::string variant_ = "kvpress";
  std::string source_{kGenerated};
  AnswerOptions answer_;
  std::optional<FileSamples> local_samples_;
};

const RegisterTask<Ruler> kRuler{
    "ruler", "RULER's 13 generated tests of retrieval, tracing, counting and question answering."};

}  // namespace
}  // namespace kvbench::tasks::ruler
