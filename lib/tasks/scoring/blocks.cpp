#include "tasks/scoring/blocks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/utf8.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

using Text = std::u32string_view;

struct Block {
  size_t in_a = 0;
  size_t in_b = 0;
  size_t size = 0;
};

std::u32string code_points(std::string_view text) {
  std::u32string points;
  while (!text.empty()) points += pop_code_point(text);
  return points;
}

// As in difflib's find_longest_match: finds the first longest common block that has no popular
// character, and then extends it in both directions over any equal characters.
Block longest_block(Text a, Text b, const std::set<char32_t>& popular) {
  Block best;
  std::vector<size_t> run(b.size() + 1);  // the length of the block that ends at each b[j - 1]
  for (size_t i = 0; i < a.size(); ++i) {
    const bool is_popular = popular.contains(a[i]);
    size_t diagonal = 0;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t size = !is_popular && a[i] == b[j] ? diagonal + 1 : 0;
      diagonal = std::exchange(run[j + 1], size);
      if (size > best.size) best = {i + 1 - size, j + 1 - size, size};
    }
  }
  while (best.in_a > 0 && best.in_b > 0 && a[best.in_a - 1] == b[best.in_b - 1]) {
    best = {best.in_a - 1, best.in_b - 1, best.size + 1};
  }
  const Text rest = a.substr(best.in_a + best.size);
  best.size += std::ranges::mismatch(rest, b.substr(best.in_b + best.size)).in1 - rest.begin();
  return best;
}

// difflib's autojunk rule: in a long text, a character is popular if it makes up more than 1%.
std::set<char32_t> popular_characters(Text text) {
  constexpr size_t kShortest = 200;
  std::set<char32_t> popular;
  if (text.size() < kShortest) return popular;
  std::map<char32_t, size_t> counts;
  for (const char32_t character : text) {
    if (++counts[character] > (text.size() / 100) + 1) popular.insert(character);
  }
  return popular;
}

size_t count_matching(Text whole_a, Text whole_b) {
  const std::set<char32_t> popular = popular_characters(whole_b);
  size_t matching = 0;
  for (std::vector<std::pair<Text, Text>> pending{{whole_a, whole_b}}; !pending.empty();) {
    const auto [a, b] = pending.back();
    pending.pop_back();
    const Block block = longest_block(a, b, popular);
    if (block.size == 0) continue;
    matching += block.size;
    pending.emplace_back(a.substr(0, block.in_a), b.substr(0, block.in_b));
    pending.emplace_back(a.substr(block.in_a + block.size), b.substr(block.in_b + block.size));
  }
  return matching;
}

}  // namespace

int64_t longest_common_run(std::string_view one, std::string_view other) {
  return static_cast<int64_t>(longest_block(code_points(one), code_points(other), {}).size);
}

double fuzzy_ratio(std::string_view prediction, std::string_view reference) {
  if (prediction == reference) return kPercent;
  const std::u32string a = code_points(prediction);
  const std::u32string b = code_points(reference);
  return std::nearbyint(kPercent * (2.0 * count_matching(a, b) / (a.size() + b.size())));
}

double levenshtein_ratio(std::string_view prediction, std::string_view reference) {
  if (prediction == reference) return kPercent;
  const std::u32string a = code_points(prediction);
  const std::u32string b = code_points(reference);
  std::vector<size_t> common(b.size() + 1);  // the longest subsequence with each prefix of b
  for (const char32_t character : a) {
    size_t diagonal = 0;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t size = character == b[j] ? diagonal + 1 : std::max(common[j], common[j + 1]);
      diagonal = std::exchange(common[j + 1], size);
    }
  }
  // This keeps python-Levenshtein's order of operations, which decides how a half is rounded.
  const auto total = static_cast<double>(a.size() + b.size());
  return std::nearbyint(kPercent * (1 - ((total - (2.0 * common.back())) / total)));
}

}  // namespace kvbench::tasks
