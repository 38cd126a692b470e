// A generated dialogue about door codes, some in the system turn and some hidden in an essay.
#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "base/hash.h"
#include "base/interrupt.h"
#include "tasks/options.h"
#include "tasks/ruler/generator.h"
#include "tasks/scoring/metrics.h"
#include "tasks/series.h"
#include "tasks/turns.h"

namespace kvbench::tasks {
namespace {

constexpr int64_t kChatTurns = 5;
constexpr int64_t kSystemFacts = 2;
constexpr int64_t kChatAnswerTokens = 12;
// Allows for what a chat template adds to the system turn, and to each turn after the first.
constexpr int64_t kTurnFramingTokens = 16;

constexpr std::array<std::string_view, 20> kRooms{
    "attic",  "bakery", "balcony", "cellar",  "chapel", "cinema",  "garage",
    "gym",    "hangar", "kitchen", "laundry", "lobby",  "museum",  "nursery",
    "pantry", "sauna",  "stable",  "studio",  "tower",  "workshop"};

struct ChatFact {
  std::string_view room;
  std::string code;
  std::optional<int64_t> depth{};  // in percent of the essay; a fact of the system turn has none

  [[nodiscard]] std::string lead() const { return fmt::format("The door code of the {} is", room); }
  [[nodiscard]] std::string sentence() const { return fmt::format("{} {}.", lead(), code); }
};

// What a dialogue has in common at every length.
struct ChatPlot {
  std::vector<ChatFact> facts;  // in the order in which they are asked for
  std::string system = "You are the assistant of a hotel's staff.";
  int64_t first_word = 0;  // of the essay, in the bundled prose
};

std::string_view essay_word(int64_t place) {
  const std::vector<std::string_view>& words = ruler::essay_words();
  return words[place % words.size()];
}

ChatPlot draw_plot(Random random) {
  constexpr int64_t kLowestCode = 10'000;
  const auto rooms = ruler::draw_distinct(random, kChatTurns, std::ssize(kRooms));
  const auto codes = ruler::draw_distinct(random, kChatTurns, 9 * kLowestCode);
  ChatPlot plot;
  for (int64_t index = 0; index < kChatTurns; ++index) {
    ChatFact fact{kRooms[rooms[index]], std::to_string(kLowestCode + codes[index])};
    if (index < kSystemFacts) {
      plot.system += ' ' + fact.sentence();
    } else {
      fact.depth = random.below(100);
    }
    plot.facts.push_back(std::move(fact));
  }
  // So that a turn's number says nothing about where its fact lies.
  random.shuffle(plot.facts);
  plot.first_word = 1 + random.below(std::ssize(ruler::essay_words()));
  while (!ruler::ends_sentence(essay_word(plot.first_word - 1))) ++plot.first_word;
  return plot;
}

// Each fact goes in at the last end of a sentence before its depth.
std::string essay_with_facts(const ChatPlot& plot, int64_t words) {
  std::multimap<std::pair<int64_t, int64_t>, std::string> hidden;  // by word and depth
  for (const ChatFact& fact : plot.facts) {
    if (!fact.depth) continue;
    int64_t place = words * *fact.depth / 100;
    while (place > 0 && !ruler::ends_sentence(essay_word(plot.first_word + place - 1))) --place;
    hidden.emplace(std::pair(place, *fact.depth), fact.sentence());
  }
  std::string text = "Some door codes are hidden in this text. I will ask you for them.\n";
  auto next = hidden.begin();
  for (int64_t place = 0; place < words; ++place) {
    for (; next != hidden.end() && next->first.first == place; ++next) text += next->second + ' ';
    text.append(essay_word(plot.first_word + place)) += place + 1 < words ? ' ' : '\n';
  }
  return text;
}

Sample ask_for(const ChatFact& fact) {
  Sample turn{.question = fmt::format("What is the door code of the {}?", fact.room),
              .answer_prefix = fact.lead(),
              .answers = {fact.code},
              .evidence = {fact.sentence()},
              .max_new_tokens = kChatAnswerTokens,
              .metrics = {{"in_system", fact.depth ? 0 : 1}},
              .gold_reply = fmt::format(" {}.", fact.code)};
  if (fact.depth) turn.metrics["depth"] = static_cast<double>(*fact.depth);
  return turn;
}

struct ChatOptions {
  std::vector<int64_t> context_lengths{4096};
  int64_t samples = 100;
  AnswerOptions answer;
};

class ChatSamples : public Samples {
 public:
  ChatSamples(const ChatOptions& options, const TaskSetting& setting)
      : options_(&options), setting_(setting) {}

  int64_t size() const override {
    return std::ssize(options_->context_lengths) * options_->samples;
  }

  SampleKey key(int64_t index) const override {
    return numbered_key("chat", options_->context_lengths.at(index / options_->samples),
                        index % options_->samples);
  }

  Sample at(int64_t index) const override {
    const ChatPlot plot = plot_of(index % options_->samples);
    const auto tokens = [&](int64_t words) { return total_tokens(dialogue(plot, words)); };
    if (tokens(1) > key(index).context_length) check_lengths();
    Sample sample = dialogue(plot, ruler::fit_filler(1, key(index).context_length, tokens));
    sample.key = key(index);
    for (Sample& turn : sample.later_turns) turn.key = sample.key;
    return sample;
  }

  SampleOutline outline(int64_t index) const override {
    return {.turns = kChatTurns, .scored_turns = kChatTurns, .draw = index % options_->samples};
  }

  void check_lengths() const {
    int64_t least = 0;
    for (int64_t number = 0; number < options_->samples; ++number) {
      check_interrupt();
      least = std::max(least, total_tokens(dialogue(plot_of(number), 1)));
    }
    if (const int64_t length = std::ranges::min(options_->context_lengths); length < least) {
      throw InputError("chat: context length {} is too short: it needs at least {}", length, least);
    }
  }

 private:
  ChatPlot plot_of(int64_t number) const {
    return draw_plot(Random(Hasher().add(setting_.seed).add("chat").add(number).value()));
  }

  Sample dialogue(const ChatPlot& plot, int64_t words) const {
    std::vector<Sample> turns(plot.facts.size());
    std::ranges::transform(plot.facts, turns.begin(), ask_for);
    Sample sample = dialogue_of(std::move(turns));
    sample.system = plot.system;
    sample.context = essay_with_facts(plot, words);
    options_->answer.apply(sample);
    return sample;
  }

  int64_t total_tokens(const Sample& sample) const {
    const text::Tokenizer& tokenizer = *setting_.tokenizer;
    const auto of_turn = [&](const Sample& turn) {
      // Under gold history, the reply stays in place of the answer, and may be longer.
      const int64_t excess = std::ssize(tokenizer.encode(*turn.gold_reply)) - turn.max_new_tokens;
      return ruler::total_tokens(turn, tokenizer) + std::max<int64_t>(excess, 0) +
             setting_.prefix_tokens + kTurnFramingTokens;
    };
    int64_t total = setting_.framing_tokens + std::ssize(tokenizer.encode(*sample.system));
    for (const Sample& turn : sample.later_turns) total += of_turn(turn);
    return total + of_turn(sample);
  }

  const ChatOptions* options_;
  TaskSetting setting_;
};

class Chat : public Task {
 public:
  void declare(Params& params) override {
    constexpr double kMostDialogues = 10'000;
    params.add("context_lengths", options_.context_lengths, between(1, kMostTokens),
               "Tokens of the whole dialogue, with its chat framing and its longest answers.");
    params.add("samples", options_.samples, between(1, kMostDialogues),
               "The number of dialogues for each length.");
    options_.answer.declare(params);
  }

  void prepare(const std::filesystem::path& /*folder*/) override {
    check_distinct("context_lengths", options_.context_lengths);
    options_.answer.check();
  }

  TaskTraits traits() const override {
    return {.metric = "string_match_all", .subtasks = {"chat"}};
  }

  std::unique_ptr<Samples> samples(const TaskSetting& setting) const override {
    check_within_limit("chat", options_.context_lengths, setting);
    auto samples = std::make_unique<ChatSamples>(options_, setting);
    if (setting.checks_every_sample) samples->check_lengths();
    return samples;
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    return string_match_all(prediction.text, sample.answers);
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    const auto in_system = sample.metrics.find("in_system");
    if (in_system == sample.metrics.end()) return {};
    return {{in_system->second > 0 ? "score_system" : "score_context",
             score_answer(sample, prediction)}};
  }

 private:
  ChatOptions options_;
};

const RegisterTask<Chat> kChat{
    "chat", "Generated dialogues of five turns, about facts in the system turn and the context."};

}  // namespace
}  // namespace kvbench::tasks
