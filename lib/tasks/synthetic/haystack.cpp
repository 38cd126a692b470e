#include "tasks/synthetic/haystack.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/interrupt.h"
#include "base/utf8.h"
#include "tasks/ruler/generator.h"
#include "tasks/series.h"

namespace kvbench::tasks {
namespace {

constexpr int64_t kKvpressReserve = 150;

struct GridPoint {
  int64_t length;
  int64_t depth;
  int64_t count;
};

class HaystackSamples : public Samples {
 public:
  HaystackSamples(const HaystackGrid& grid, Haystack haystack, const TaskSetting& setting)
      : answer_(grid.answer), haystack_(std::move(haystack)), setting_(setting) {
    words_ = haystack_.text.empty() ? ruler::essay_words() : split_words(haystack_.text);
    for (const int64_t length : grid.context_lengths) {
      for (const int64_t depth : grid.depths) points_.push_back({length, depth, grid.samples});
    }
    if (haystack_.placement == Placement::kSentence) return;
    // A word has at least one token, so this many words fill the longest context.
    const int64_t words = std::ranges::max(grid.context_lengths);
    tokens_ = encode(haystack_.text.empty() ? passage(0, words) : haystack_.text);
  }

  int64_t size() const override { return count_samples(points_); }

  SampleKey key(int64_t index) const override {
    const auto [point, number] = locate_sample(points_, index);
    return numbered_key(haystack_.task, point.length, number, point.depth);
  }

  Sample at(int64_t index) const override {
    const auto [point, number] = locate_sample(points_, index);
    if (least_length(point.depth, number) > point.length) check_lengths();
    const Needle needle = draw(point.depth, number);
    Sample sample = haystack_.placement == Placement::kToken ? among_tokens(needle, point)
                                                             : among_sentences(needle, point);
    sample.key = key(index);
    sample.metrics["depth"] = static_cast<double>(point.depth);
    return sample;
  }

  SampleOutline outline(int64_t index) const override {
    return {.draw = locate_sample(points_, index).second};
  }

  PartHashes varying_parts() const override {
    return {{"context", Hasher().add(haystack_.text).value()}};
  }

  void check_lengths() const {
    const int64_t length = std::ranges::min(points_, {}, &GridPoint::length).length;
    int64_t least = 0;
    for (const GridPoint& point : points_) {
      check_interrupt();
      for (int64_t number = 0; point.length == length && number < point.count; ++number) {
        least = std::max(least, least_length(point.depth, number));
      }
    }
    if (length >= least) return;
    throw InputError("{}: context length {} is too short: it needs at least {}", haystack_.task,
                     length, least);
  }

 private:
  int64_t least_length(int64_t depth, int64_t number) const {
    const Needle needle = draw(depth, number);
    if (haystack_.placement == Placement::kSentence) return total_tokens(hide(needle, depth, 1));
    return std::ssize(encode(needle.text)) + kKvpressReserve + 1;
  }

  // The seed leaves out the length, so that all lengths hide the same needles.
  Needle draw(int64_t depth, int64_t number) const {
    return haystack_.draw(
        Random(Hasher().add(setting_.seed).add(haystack_.task).add(depth).add(number).value()));
  }

  Tokens encode(std::string_view text) const { return setting_.tokenizer->encode(text); }

  int64_t total_tokens(const Sample& sample) const {
    return ruler::total_tokens(sample, *setting_.tokenizer) + setting_.framing_tokens +
           (sample.answer_prefix.empty() ? 0 : setting_.prefix_tokens);
  }

  // The text repeats if need be.
  std::string_view word(int64_t place) const { return words_[place % words_.size()]; }

  std::string passage(int64_t first, int64_t end) const {
    std::string text;
    for (int64_t place = first; place < end; ++place) {
      text.append(place > first ? " " : "").append(word(place));
    }
    return text;
  }

  Sample around(const Needle& needle, const std::string& haystack) const {
    Sample sample{.context = needle.opening + haystack + needle.closing,
                  .question = needle.question,
                  .answer_prefix = needle.answer_prefix,
                  .answers = {needle.answer},
                  .evidence = {std::string(trim(needle.text))},
                  .max_new_tokens = needle.max_new_tokens};
    answer_.apply(sample);
    return sample;
  }

  Sample hide(const Needle& needle, int64_t depth, int64_t words) const {
    int64_t place = words * depth / 100;
    while (depth < 100 && place > 0 && !ruler::ends_sentence(word(place - 1))) --place;
    return around(needle, passage(0, place) + (place > 0 ? " " : "") + needle.text +
                              (place < words ? " " : "") + passage(place, words));
  }

  Sample among_sentences(const Needle& needle, const GridPoint& point) const {
    const auto tokens = [&](int64_t words) {
      return total_tokens(hide(needle, point.depth, words));
    };
    return hide(needle, point.depth, ruler::fit_filler(1, point.length, tokens));
  }

  Sample among_tokens(const Needle& needle, const GridPoint& point) const {
    const Tokens hidden = encode(needle.text);
    const int64_t room = point.length - std::ssize(hidden) - kKvpressReserve;
    Tokens tokens(tokens_.begin(), tokens_.begin() + std::min(room, std::ssize(tokens_)));
    tokens.insert(tokens.begin() + (std::ssize(tokens) * point.depth / 100), hidden.begin(),
                  hidden.end());
    return around(needle, setting_.tokenizer->decode(tokens));
  }

  AnswerOptions answer_;
  Haystack haystack_;
  TaskSetting setting_;
  std::vector<std::string_view> words_;
  Tokens tokens_;
  std::vector<GridPoint> points_;
};

}  // namespace

void HaystackGrid::declare(Params& params) {
  constexpr double kMostSamples = 1000;
  params.add("context_lengths", context_lengths, between(1, kMostTokens),
             "Tokens of the whole prompt, its chat framing and the longest answer together.");
  params.add("depths", depths, between(0, 100), "Percentages of the haystack before the needle.");
  params.add("samples", samples, between(1, kMostSamples),
             "The number of samples for each length and depth.");
  answer.declare(params);
}

void HaystackGrid::check() const {
  check_distinct("context_lengths", context_lengths);
  check_distinct("depths", depths);
  answer.check();
}

std::unique_ptr<Samples> haystack_samples(const HaystackGrid& grid, Haystack haystack,
                                          const TaskSetting& setting) {
  check_within_limit(haystack.task, grid.context_lengths, setting);
  auto samples = std::make_unique<HaystackSamples>(grid, std::move(haystack), setting);
  if (setting.checks_every_sample) samples->check_lengths();
  return samples;
}

}  // namespace kvbench::tasks
