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

struct Prompt {
  std::string text;  // including the answer prefix
  std::vector<std::string> answers;
  std::vector<std::string> evidence;
  std::map<std::string, double> metrics;
};

// Writes the prompts of one subtask at one length.
class Generator {
 public:
  virtual ~Generator() = default;

  // The least filler for which sample `number` is still a valid instance of the subtask.
  [[nodiscard]] virtual int64_t least_filler(int64_t number) const = 0;
  // `filler` counts the words, lines or documents that pad the prompt. The question and its answer
  // are drawn before the filler, so they are the same for any amount of it.
  [[nodiscard]] virtual Prompt generate(int64_t number, int64_t filler, Random random) const = 0;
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

// Finds an amount of filler whose prompt fits the budget of tokens. The search ends when less than
// 1/512 of the budget is unused, or when one more unit would not fit. If nothing fits, it returns
// `least`.
int64_t fit_filler(int64_t least, int64_t budget, const std::function<int64_t(int64_t)>& tokens);

// `count` different numbers below `limit`, in random order. A longer draw extends a shorter one.
std::vector<int64_t> draw_distinct(Random& random, int64_t count, int64_t limit);

// Draws a word that is not in `taken`, and adds it there. `first` is 'a' or 'A', and sets the case.
std::string draw_letters(Random& random, int length, char first, std::set<std::string>& taken);

// Draws a key or value for a needle. `kind` is "numbers", "words" or "uuids".
std::string draw_of_kind(Random& random, std::string_view kind);

// Puts each item before a different random line, and keeps the order of both.
void scatter(const std::vector<std::string>& items, std::vector<std::string>& lines,
             Random& random);

// Sets context, question and answer prefix as kvpress cuts RULER's prompts: nothing is trimmed.
void split_prompt(const std::string& prompt, const Recipe& recipe, Sample& sample);

// The tokens of the sample's texts and its longest answer, without the chat template.
int64_t total_tokens(const Sample& sample, const text::Tokenizer& tokenizer);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Replaces the {names} of a template by arguments made with fmt::arg.
template <typename... Arguments>
std::string fill(std::string_view text, Arguments... arguments) {
  return fmt::vformat(text, fmt::make_format_args(arguments...));
}

}  // namespace kvbench::tasks::ruler
