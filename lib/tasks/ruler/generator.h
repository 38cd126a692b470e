#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "tasks/ruler/data.h"
#include "tasks/sample.h"
#include "text/tokenizer.h"

// The generators of RULER (Hsieh et al., arXiv 2404.06654), one for each family of subtasks.
namespace kvbench::tasks::ruler {

struct Draft {
  std::string prompt;  // the answer prefix included
  std::vector<std::string> answers;
  std::vector<std::string> evidence;
  std::map<std::string, double> metrics;
};

// Writes the prompts of one subtask at one length.
class Generator {
 public:
  virtual ~Generator() = default;

  // The least filler with which sample `number` is still the task that it claims to be.
  [[nodiscard]] virtual int64_t least_filler(int64_t number) const = 0;
  // `filler` counts words, lines or documents. What is asked is drawn before the filler is, so
  // that it is the same for any amount.
  [[nodiscard]] virtual Draft draft(int64_t number, int64_t filler, Random random) const = 0;
};

struct GeneratorSetting {
  const Recipe& recipe;
  const text::Tokenizer& tokenizer;
  int64_t context_length;
  uint64_t seed;
};

std::unique_ptr<Generator> make_niah(const GeneratorSetting& setting);
std::unique_ptr<Generator> make_vt(const GeneratorSetting& setting);
std::unique_ptr<Generator> make_cwe(const GeneratorSetting& setting);
std::unique_ptr<Generator> make_fwe(const GeneratorSetting& setting);
std::unique_ptr<Generator> make_qa(const GeneratorSetting& setting);

// An amount of filler, from `least` up, whose tokens are within the budget: by less than 1/512 of
// it, or so that one unit more would not be. Gives `least` if nothing fits.
int64_t fit_filler(int64_t least, int64_t budget, const std::function<int64_t(int64_t)>& tokens);

// `count` different numbers below `limit`, in random order. A longer draw extends a shorter one.
std::vector<int64_t> draw_distinct(Random& random, int64_t count, int64_t limit);

// A word of the 26 letters from `first` on that is not yet among `taken`, which it joins.
std::string draw_letters(Random& random, int length, char first, std::set<std::string>& taken);

// A key or value of a needle: one of numbers, words or uuids.
std::string draw_of_kind(Random& random, std::string_view kind);

// Puts each item before a different random line, and keeps the order of both.
void scatter(const std::vector<std::string>& items, std::vector<std::string>& lines,
             Random& random);

// Sets context, question and answer prefix as kvpress cuts RULER's prompts: nothing is trimmed.
void split_prompt(const std::string& prompt, const Recipe& recipe, Sample& sample);

// Of its texts and its longest answer, without framing.
int64_t total_tokens(const Sample& sample, const text::Tokenizer& tokenizer);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Replaces the {names} of a template by arguments made with fmt::arg.
template <typename... Arguments>
std::string fill(std::string_view text, Arguments... arguments) {
  return fmt::vformat(text, fmt::make_format_args(arguments...));
}

}  // namespace kvbench::tasks::ruler
