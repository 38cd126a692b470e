#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/random.h"
#include "tasks/options.h"

// One needle in a text, at every length and depth of a grid.
namespace kvbench::tasks {

struct Needle {
  std::string opening;  // the context's text before the haystack,
  std::string closing;  // and after it
  std::string text;
  std::string question;
  std::string answer_prefix;
  std::string answer;
  int64_t max_new_tokens = 1;
};

struct HaystackGrid {
  std::vector<int64_t> context_lengths{1024, 2048, 4096};
  std::vector<int64_t> depths{0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100};
  int64_t samples = 1;
  AnswerOptions answer;

  void declare(Params& params);
  void check() const;
};

enum class Placement : bool {
  // The needle lies between two sentences. The prompt and its answer together fill the length.
  kSentence,
  // As in kvpress, it lies between any two tokens, and the text is 150 tokens short of the length.
  kToken,
};

struct Haystack {
  std::string task;
  std::string text;  // the bundled prose if it is empty
  Placement placement = Placement::kSentence;
  std::function<Needle(Random)> draw;
};

// Throws InputError if a length is too short or too long.
std::unique_ptr<Samples> haystack_samples(const HaystackGrid& grid, Haystack haystack,
                                          const TaskSetting& setting);

}  // namespace kvbench::tasks
