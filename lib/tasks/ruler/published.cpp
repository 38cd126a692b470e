#include "tasks/ruler/published.h"

#include <algorithm>

#include "base/scan.h"
#include "tasks/columns.h"
#include "tasks/ruler/generator.h"
#include "tasks/source.h"

namespace kvbench::tasks::ruler {
namespace {

// kvpress keeps all subtasks of a length in one table, and RULER each in a folder of its own.
std::vector<std::string> patterns(const std::string& subtask, int64_t length, bool on_hub,
                                  bool has_one_length) {
  std::vector<std::string> all = table_patterns(std::to_string(length));
  if (on_hub) return all;
  std::vector<std::string> stems{fmt::format("{}/{}", length, subtask)};
  if (has_one_length) stems.push_back(subtask);
  for (const std::string& stem : stems) {
    all.insert(all.end(), {stem + ".jsonl", stem + "/validation.jsonl", stem + "/test.jsonl"});
  }
  return all;
}

std::vector<Sample> read(const Row& row, const std::string& subtask) {
  Sample sample;
  if (row.has_column("context")) {
    sample = prepared_prompt(row);
  } else {
    const Recipe& recipe = find_recipe(subtask);
    const std::string prefix = row.has("answer_prefix") ? row.text("answer_prefix") : "";
    split_prompt(row.text("input") + prefix, recipe, sample);
    sample.max_new_tokens = recipe.count("tokens_to_generate");
  }
  sample.answers = row.texts(row.first_of({"answer", "outputs"}));
  if (subtask.starts_with("niah")) {
    std::ranges::copy_if(sample.answers, std::back_inserter(sample.evidence),
                         [&](const std::string& one) { return contains(sample.context, one); });
  }
  return {std::move(sample)};
}

}  // namespace

FileSamples published_samples(const Published& wanted, const AnswerOptions& answer) {
  const bool on_hub = is_on_hub(wanted.source);
  const bool has_one_length = wanted.context_lengths.size() == 1;
  if (!on_hub && !has_one_length && !std::filesystem::is_directory(wanted.source)) {
    throw InputError("{}: a file holds one length, so context_lengths must too", wanted.source);
  }
  FileSamples samples(answer);
  for (const int64_t length : wanted.context_lengths) {
    const auto patterns_of = [=](const std::string& subtask) {
      return patterns(subtask, length, on_hub, has_one_length);
    };
    add_source({.source = wanted.source,
                .known = subtask_names(),
                .subtasks = wanted.subtasks,
                .samples = wanted.samples,
                .context_length = length,
                .patterns = patterns_of,
                .read = read},
               samples);
  }
  return samples;
}

}  // namespace kvbench::tasks::ruler
