#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "base/params.h"
#include "tasks/task.h"

// Parameters and checks that tasks have in common.
namespace kvbench::tasks {

// The most tokens that any parameter may ask for.
constexpr double kMostTokens = 1 << 24;

// How an answer ends. What is set here overrides a sample's own values.
struct AnswerOptions {
  std::optional<int64_t> max_new_tokens;
  std::vector<std::string> stop;
  std::optional<bool> ignore_eos;

  void declare(Params& params) {
    params.add("max_new_tokens", max_new_tokens, between(1, kMostTokens),
               "The most tokens in an answer. By default each sample has its own limit.");
    params.add("stop", stop, Choices{}, "Texts that end an answer.");
    params.add("ignore_eos", ignore_eos, "Goes on after the model's end token.");
  }

  void check() const {
    if (std::ranges::count(stop, "") > 0) throw InputError("stop must not hold an empty text");
  }

  void apply(Sample& sample) const {
    if (max_new_tokens) sample.max_new_tokens = *max_new_tokens;
    if (!stop.empty()) sample.stop = stop;
    if (ignore_eos) sample.ignore_eos = *ignore_eos;
    for (Sample& turn : sample.later_turns) apply(turn);
  }
};

inline void declare_variant(Params& params, std::string& variant, std::string_view help) {
  params.add("variant", variant, Choices{"official", "kvpress"}, help);
}

// The list's elements become part of sample ids, so a repeated element would repeat ids.
template <typename T>
void check_distinct(std::string_view name, const std::vector<T>& list) {
  if (list.empty()) throw InputError("{} must not be empty", name);
  for (const T& item : list) {
    if (std::ranges::count(list, item) > 1) throw InputError("{} lists {} twice", name, item);
  }
}

inline void check_within_limit(std::string_view task, const std::vector<int64_t>& context_lengths,
                               const TaskSetting& setting) {
  const int64_t longest = std::ranges::max(context_lengths);
  if (longest > setting.context_limit) {
    throw InputError("{}: context length {} is beyond the model's limit of {} tokens", task,
                     longest, setting.context_limit);
  }
}

}  // namespace kvbench::tasks
