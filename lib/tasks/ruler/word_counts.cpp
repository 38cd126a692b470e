#include <algorithm>
#include <numbers>

#include "tasks/ruler/generator.h"

// The two subtasks that ask for the most frequent words. All of the context bears on the answer,
// so they name no evidence.
namespace kvbench::tasks::ruler {
namespace {

std::string prompt_for(const Recipe& recipe, const std::string& context) {
  return fill(recipe.text("template") + recipe.text("answer_prefix"), fmt::arg("context", context));
}

struct Repeats {
  int64_t common;
  int64_t other;
};

class CommonWords : public Generator {
 public:
  explicit CommonWords(const GeneratorSetting& setting)
      : recipe_(setting.recipe), common_words_(recipe_.count("num_cw")) {
    constexpr int64_t kFullFormFrom = 4096;
    if (setting.context_length < kFullFormFrom) return;
    example_words_ = 40;
    example_repeats_ = {10, 3};
    repeats_ = {recipe_.count("freq_cw"), recipe_.count("freq_ucw")};
  }

  int64_t least_filler(int64_t /*number*/) const override { return 2 * common_words_; }

  Prompt generate(int64_t /*number*/, int64_t filler, Random random) const override {
    const Prompt example = puzzle(example_words_, example_repeats_, random);
    Prompt made = puzzle(filler, repeats_, random);
    made.text = example.text + " " + numbered(example.answers) + "\n" + made.text;
    return made;
  }

 private:
  // Once the lists are used up, near 100,000 tokens, words are made up.
  static std::vector<std::string> draw_words(int64_t count, Random& random) {
    constexpr int kMadeUpLength = 8;
    const std::vector<std::string>& pool = word_lists().all;
    const int64_t listed = std::min<int64_t>(count, std::ssize(pool));
    std::vector<std::string> words;
    for (const int64_t i : draw_distinct(random, listed, std::ssize(pool))) {
      words.push_back(pool[i]);
    }
    if (listed == count) return words;
    std::set<std::string> taken(pool.begin(), pool.end());
    while (std::ssize(words) < count) {
      words.push_back(draw_letters(random, kMadeUpLength, 'a', taken));
    }
    return words;
  }

  Prompt puzzle(int64_t distinct_words, Repeats repeats, Random& random) const {
    const std::vector<std::string> words = draw_words(distinct_words, random);
    std::vector<std::string> list;
    for (int64_t i = 0; i < distinct_words; ++i) {
      list.insert(list.end(), i < common_words_ ? repeats.common : repeats.other, words[i]);
    }
    random.shuffle(list);
    return {.text = prompt_for(recipe_, numbered(list)),
            .answers = {words.begin(), words.begin() + common_words_}};
  }

  std::string numbered(std::vector<std::string> words) const {
    const std::string& item = recipe_.text("item");
    for (size_t i = 0; i < words.size(); ++i) {
      words[i] = fill(item, fmt::arg("i", i + 1), fmt::arg("word", words[i]));
    }
    return join(words, " ");
  }

  const Recipe& recipe_;
  int64_t common_words_;
  int64_t example_words_ = 20;
  Repeats example_repeats_{3, 1};
  Repeats repeats_{6, 1};
};

// Made-up words follow Zipf's law with exponent 2; the most frequent is noise.
class FrequentWords : public Generator {
 public:
  explicit FrequentWords(const GeneratorSetting& setting) : recipe_(setting.recipe) {
    constexpr int64_t kTokensPerWord = 50;
    constexpr int64_t kSmallestVocabulary = 6;  // all the ranks that occur with the least filler
    const int64_t prompt_tokens = setting.context_length - recipe_.count("tokens_to_generate");
    vocabulary_ = std::max(kSmallestVocabulary, prompt_tokens / kTokensPerWord);
  }

  // With this much filler or more, the fourth word is always more frequent than the fifth.
  int64_t least_filler(int64_t /*number*/) const override { return 74; }

  Prompt generate(int64_t /*number*/, int64_t filler, Random random) const override {
    constexpr int kWordLength = 6;
    constexpr int64_t kLastAskedRank = 4;
    constexpr double kZetaOfTwo = std::numbers::pi * std::numbers::pi / 6;
    Prompt made;
    std::set<std::string> taken;
    std::vector<std::string> text;
    for (int64_t rank = 1; rank <= vocabulary_; ++rank) {
      const auto count =
          static_cast<int64_t>(static_cast<double>(filler) / kZetaOfTwo) / (rank * rank);
      if (count == 0) break;
      const std::string word =
          rank == 1 ? recipe_.text("noise_word") : draw_letters(random, kWordLength, 'a', taken);
      if (rank > 1 && rank <= kLastAskedRank) made.answers.push_back(word);
      text.insert(text.end(), count, word);
    }
    random.shuffle(text);
    made.text = prompt_for(recipe_, join(text, " "));
    return made;
  }

 private:
  const Recipe& recipe_;
  int64_t vocabulary_;
};

}  // namespace

std::unique_ptr<Generator> make_cwe(const GeneratorSetting& setting) {
  return std::make_unique<CommonWords>(setting);
}

std::unique_ptr<Generator> make_fwe(const GeneratorSetting& setting) {
  return std::make_unique<FrequentWords>(setting);
}

}  // namespace kvbench::tasks::ruler
