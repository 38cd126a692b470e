#include "tasks/ruler/generator.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/errors.h"

namespace kvbench::tasks::ruler {
namespace {

struct Trial {
  int64_t filler;
  int64_t tokens;
};

// The filler at which a straight line through two trials reaches the budget.
int64_t aim(Trial from, Trial to, int64_t budget) {
  return from.filler + (budget - from.tokens) * (to.filler - from.filler) /
                           std::max<int64_t>(1, to.tokens - from.tokens);
}

std::string draw_uuid(Random& random) {
  const uint64_t high = random.next();
  const uint64_t low = random.next();
  return fmt::format("{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}", high >> 32U, (high >> 16U) & 0xffffU,
                     high & 0xfffU, 0x8000U | (low >> 50U), low & 0xffffffffffffU);
}

}  // namespace

// Each trial tokenises a whole prompt. Tokens are nearly linear in the filler, so interpolation
// needs far fewer trials than bisection, which takes over only if that stalls.
int64_t fit_filler(int64_t least, int64_t budget, const std::function<int64_t(int64_t)>& tokens) {
  constexpr int64_t kCloseEnough = 512;
  constexpr int64_t kMostGrowth = 16;
  constexpr int kInterpolations = 10;
  const Trial first{least, tokens(least)};
  Trial fits = first;
  std::optional<Trial> overflows;
  for (int round = 0; (budget - fits.tokens) * kCloseEnough > budget; ++round) {
    int64_t filler = 0;
    if (!overflows) {
      const int64_t guess = round == 0 ? 2 * least : aim(first, fits, budget);
      filler = std::clamp(guess, fits.filler + 1, kMostGrowth * (fits.filler + 1));
    } else if (overflows->filler == fits.filler + 1) {
      break;
    } else if (round < kInterpolations) {
      filler = std::max(aim(fits, *overflows, budget), fits.filler + 1);
    } else {
      filler = (fits.filler + overflows->filler) / 2;
    }
    const Trial trial{filler, tokens(filler)};
    if (trial.tokens <= budget) {
      fits = trial;
    } else {
      overflows = trial;
    }
  }
  return fits.filler;
}

std::vector<int64_t> draw_distinct(Random& random, int64_t count, int64_t limit) {
  // The first steps of a Fisher-Yates shuffle, which stores only the places that changed.
  std::unordered_map<int64_t, int64_t> moved;
  const auto value_at = [&](int64_t place) {
    return moved.try_emplace(place, place).first->second;
  };
  std::vector<int64_t> drawn(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = i + random.below(limit - i);
    drawn[i] = value_at(place);
    moved[place] = value_at(i);
  }
  return drawn;
}

std::string draw_letters(Random& random, int length, char first, std::set<std::string>& taken) {
  constexpr int64_t kLetters = 26;
  std::string word(length, first);
  do {
    for (char& letter : word) letter = static_cast<char>(first + random.below(kLetters));
  } while (!taken.insert(word).second);
  return word;
}

std::string draw_of_kind(Random& random, std::string_view kind) {
  if (kind == "numbers") return std::to_string(1'000'000 + random.below(9'000'000));
  if (kind == "uuids") return draw_uuid(random);
  const WordLists& words = word_lists();
  const std::string& adjective = words.adjectives[random.below(std::ssize(words.adjectives))];
  return adjective + "-" + words.nouns[random.below(std::ssize(words.nouns))];
}

void scatter(const std::vector<std::string>& items, std::vector<std::string>& lines,
             Random& random) {
  std::vector<int64_t> places = draw_distinct(random, std::ssize(items), std::ssize(lines));
  std::ranges::sort(places);
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    lines.insert(lines.begin() + places[i] + i, items[i]);
  }
}

void split_prompt(const std::string& prompt, const Recipe& recipe, Sample& sample) {
  size_t question = 0;
  for (const std::string& marker : recipe.question_markers) {
    const size_t last = prompt.rfind(marker);
    if (last != std::string::npos) question = std::max(question, last);
  }
  const size_t answer = prompt.find(recipe.text("answer_marker"), question);
  if (question == 0 || answer == std::string::npos) {
    throw InputError(R"(this is no prompt of {}: it lacks "{}" or, after it, "{}")", recipe.name,
                     recipe.question_markers.front(), recipe.text("answer_marker"));
  }
  sample.context = prompt.substr(0, question);
  sample.question = prompt.substr(question, answer - question);
  sample.answer_prefix = prompt.substr(answer);
}

int64_t total_tokens(const Sample& sample, const text::Tokenizer& tokenizer) {
  const auto tokens = [&](const std::string& text) { return std::ssize(tokenizer.encode(text)); };
  return tokens(sample.context) + tokens(sample.question) + tokens(sample.answer_prefix) +
         sample.max_new_tokens;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

}  // namespace kvbench::tasks::ruler
