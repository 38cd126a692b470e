#include "tasks/ruler/generator.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

namespace kvbench::ruler {
namespace {

struct Trial {
  int64_t filler;
  int64_t tokens;
};

// Where the line through two trials reaches the budget.
int64_t aim(Trial from, Trial to, int64_t budget) {
  return from.filler + (budget - from.tokens) * (to.filler - from.filler) /
                           std::max<int64_t>(1, to.tokens - from.tokens);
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

void scatter(const std::vector<std::string>& items, std::vector<std::string>& lines,
             Random& random) {
  std::vector<int64_t> places = draw_distinct(random, std::ssize(items), std::ssize(lines));
  std::ranges::sort(places);
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    lines.insert(lines.begin() + places[i] + i, items[i]);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

}  // namespace kvbench::ruler
