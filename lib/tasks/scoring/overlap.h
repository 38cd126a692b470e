#pragma once

#include <string_view>

// How much of a reference a prediction repeats. All values lie between 0 and 1.
namespace kvbench::tasks {

struct PrecisionRecall {
  double precision = 0;
  double recall = 0;
  double f = 0;
};

struct Rouge {
  PrecisionRecall one;
  PrecisionRecall two;
  PrecisionRecall l;
};

// Matches the Python package rouge 1.0.1, which compares sets of words and keeps case and
// punctuation. All values are 0 where that package raises an error: if a text has no sentence, or
// if two sentences are long enough to overflow Python's stack.
Rouge package_rouge(std::string_view prediction, std::string_view reference);

// The F score of rougeLsum in Google's rouge_score. A sentence is a line, and a word a run of ASCII
// letters and digits in any case.
double rouge_lsum(std::string_view prediction, std::string_view reference);

// The clipped precision of the n-grams of this one size, times the brevity penalty.
double bleu(std::string_view prediction, std::string_view reference, size_t size);

// NLTK's sentence_bleu on words, with smoothing method 4 (Chen and Cherry, 2014).
double smoothed_bleu(std::string_view prediction, std::string_view reference);

}  // namespace kvbench::tasks
