#include "tasks/scoring/overlap.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>
#include <set>

#include "base/utf8.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

using Sentences = std::vector<Words>;

// A longest common subsequence of a reference sentence and a predicted one.
struct Subsequence {
  std::vector<size_t> places;  // in the reference
  size_t steps = 0;            // of the backtrace, which the package does by recursion
};

// Which of the longest common subsequences is found depends on the step that is taken on a tie.
enum class Tie : bool { kStepPrediction, kStepReference };

Subsequence common_subsequence(const Words& reference, const Words& prediction, Tie tie) {
  const size_t width = prediction.size() + 1;
  std::vector<int32_t> table((reference.size() + 1) * width);
  const auto at = [&](size_t i, size_t j) -> int32_t& { return table[(i * width) + j]; };
  for (size_t i = 1; i <= reference.size(); ++i) {
    for (size_t j = 1; j < width; ++j) {
      const bool equal = reference[i - 1] == prediction[j - 1];
      at(i, j) = equal ? at(i - 1, j - 1) + 1 : std::max(at(i - 1, j), at(i, j - 1));
    }
  }
  Subsequence found;
  for (size_t i = reference.size(), j = prediction.size(); i > 0 && j > 0; ++found.steps) {
    const int32_t lead = at(i - 1, j) - at(i, j - 1);
    if (reference[i - 1] == prediction[j - 1]) {
      found.places.push_back(--i);
      --j;
    } else {
      --(lead > 0 || (lead == 0 && tie == Tie::kStepReference) ? i : j);
    }
  }
  return found;
}

Words joined(const Sentences& sentences) {
  Words words;
  for (const Words& sentence : sentences)
    words.insert(words.end(), sentence.begin(), sentence.end());
  return words;
}

// The result is sorted.
Words ngrams(const Words& words, size_t size) {
  Words grams;
  for (size_t start = 0; start + size <= words.size(); ++start) {
    std::string& gram = grams.emplace_back();
    for (size_t i = 0; i < size; ++i) gram.append(words[start + i]).append(" ");
  }
  std::ranges::sort(grams);
  return grams;
}

Words distinct_ngrams(const Sentences& sentences, size_t size) {
  Words grams = ngrams(joined(sentences), size);
  grams.erase(std::unique(grams.begin(), grams.end()), grams.end());
  return grams;
}

size_t count_common(const Words& sorted, const Words& other_sorted) {
  Words common;
  std::ranges::set_intersection(sorted, other_sorted, std::back_inserter(common));
  return common.size();
}

double share(size_t part, size_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

Sentences package_sentences(std::string_view text) {
  Sentences sentences;
  for (const std::string_view piece : split_at(text, '.')) {
    if (piece.empty()) continue;
    if (sentences.emplace_back(words_of(piece)).empty()) sentences.back().emplace_back();
  }
  return sentences;
}

PrecisionRecall package_overlap(size_t common, size_t predicted, size_t expected) {
  const double precision = share(common, predicted);
  const double recall = share(common, expected);
  return {precision, recall, 2 * precision * recall / (precision + recall + 1e-8)};
}

std::optional<size_t> count_union(const Sentences& predicted, const Sentences& expected) {
  // The package's backtrace overflows Python's limit of 1,000 frames, of which its callers use 10.
  constexpr size_t kMostSteps = 990;
  std::set<std::string_view> words;
  for (const Words& reference : expected) {
    for (const Words& prediction : predicted) {
      if (std::min(reference.size(), prediction.size()) > kMostSteps) return std::nullopt;
      const Subsequence common = common_subsequence(reference, prediction, Tie::kStepPrediction);
      if (common.steps > kMostSteps) return std::nullopt;
      for (const size_t place : common.places) words.insert(reference[place]);
    }
  }
  return words.size();
}

Sentences plain_lines(std::string_view text) {
  std::string plain = to_lower(text);
  const auto is_other = [](char byte) {
    return byte != '\n' && (byte < '0' || byte > '9') && (byte < 'a' || byte > 'z');
  };
  std::ranges::replace_if(plain, is_other, ' ');
  Sentences lines;
  for (const std::string_view line : split_at(plain, '\n')) lines.push_back(words_of(line));
  return lines;
}

}  // namespace

Rouge package_rouge(std::string_view prediction, std::string_view reference) {
  const Sentences predicted = package_sentences(prediction);
  const Sentences expected = package_sentences(reference);
  const std::optional<size_t> common = count_union(predicted, expected);
  if (!common) return {};
  const auto of_ngrams = [&](size_t size) {
    const Words given = distinct_ngrams(predicted, size);
    const Words wanted = distinct_ngrams(expected, size);
    return package_overlap(count_common(given, wanted), given.size(), wanted.size());
  };
  return {.one = of_ngrams(1),
          .two = of_ngrams(2),
          .l = package_overlap(*common, distinct_ngrams(predicted, 1).size(),
                               distinct_ngrams(expected, 1).size())};
}

double rouge_lsum(std::string_view prediction, std::string_view reference) {
  const Sentences predicted = plain_lines(prediction);
  const Sentences expected = plain_lines(reference);
  Words hits;
  for (const Words& line : expected) {
    std::set<size_t> places;
    for (const Words& other : predicted) {
      const Subsequence common = common_subsequence(line, other, Tie::kStepReference);
      places.insert(common.places.begin(), common.places.end());
    }
    for (const size_t place : places) hits.push_back(line[place]);
  }
  // A predicted word counts once, however many lines it matches.
  const Words given = ngrams(joined(predicted), 1);
  return 2 * share(count_common(ngrams(hits, 1), given), given.size() + joined(expected).size());
}

double bleu(std::string_view prediction, std::string_view reference, size_t size) {
  const Words predicted = words_of(prediction);
  const Words expected = words_of(reference);
  const Words given = ngrams(predicted, size);
  const double brevity = std::min(1.0, std::exp(1 - share(expected.size(), predicted.size())));
  return brevity * share(count_common(given, ngrams(expected, size)), given.size());
}

double smoothed_bleu(std::string_view prediction, std::string_view reference) {
  constexpr size_t kOrders = 4;
  const Words predicted = words_of(prediction);
  const Words expected = words_of(reference);
  const auto length = static_cast<double>(predicted.size());
  double stand_in = std::log(length) / 5;  // halved for each order that has no match
  double log_precisions = 0;
  for (size_t size = 1; size <= kOrders; ++size) {
    const Words given = ngrams(predicted, size);
    auto matches = static_cast<double>(count_common(given, ngrams(expected, size)));
    if (matches == 0 && size == 1) return 0;
    if (matches == 0 && length == 1) continue;
    if (matches == 0) matches = stand_in /= 2;
    log_precisions += std::log(matches / static_cast<double>(std::max<size_t>(1, given.size())));
  }
  const double brevity = std::min(1.0, std::exp(1 - share(expected.size(), predicted.size())));
  return brevity * std::exp(log_precisions / kOrders);
}

}  // namespace kvbench::tasks
