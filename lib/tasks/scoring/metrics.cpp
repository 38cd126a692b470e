#include "tasks/scoring/metrics.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/scan.h"
#include "base/suggest.h"
#include "base/utf8.h"
#include "tasks/scoring/blocks.h"
#include "tasks/scoring/chinese.h"
#include "tasks/scoring/math_verify.h"
#include "tasks/scoring/overlap.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

constexpr std::array<std::pair<std::string_view, Metric>, 9> kMetrics{{
    {"string_match_all", string_match_all},
    {"string_match_part", string_match_part},
    {"exact_match", exact_match},
    {"qa_f1", qa_f1},
    {"character_f1", character_f1},
    {"rouge", rouge},
    {"code_sim", code_sim},
    {"boxed", boxed},
    {"math_verify", math_verify},
}};

double count_found(std::string_view prediction, Answers answers) {
  const std::string lower = to_lower(prediction);
  return static_cast<double>(std::ranges::count_if(answers, [&](const std::string& answer) {
    return lower.find(to_lower(answer)) != std::string::npos;
  }));
}

// Normalising would leave nothing of an answer such as "A" or "?", so those are normalised less.
bool is_same_answer(std::string_view prediction, std::string_view answer) {
  if (const Words words = normal_words(answer); !words.empty()) {
    return words == normal_words(prediction);
  }
  if (const Words words = words_of(without_case_and_punctuation(answer)); !words.empty()) {
    return words == words_of(without_case_and_punctuation(prediction));
  }
  return trim(prediction) == trim(answer);
}

}  // namespace

double string_match_all(std::string_view prediction, Answers answers) {
  return answers.empty() ? 0 : kPercent * count_found(prediction, answers) / std::ssize(answers);
}

double string_match_part(std::string_view prediction, Answers answers) {
  return percent_if(count_found(prediction, answers) > 0);
}

double exact_match(std::string_view prediction, Answers answers) {
  const auto matches = [&](const std::string& answer) {
    return is_same_answer(prediction, answer);
  };
  return percent_if(std::ranges::any_of(answers, matches));
}

double qa_f1(std::string_view prediction, Answers answers) {
  const Words predicted = normal_words(prediction);
  return best_of(answers, [&](const std::string& answer) {
    return kPercent * f1(predicted, normal_words(answer));
  });
}

double character_f1(std::string_view prediction, Answers answers) {
  const auto characters = [](std::string_view text) {
    return normal_chinese(characters_of(to_lower(text)));
  };
  const Words predicted = characters(prediction);
  return best_of(answers, [&](const std::string& answer) {
    return kPercent * f1(predicted, characters(answer));
  });
}

double rouge(std::string_view prediction, Answers answers) {
  return best_of(answers, [&](const std::string& answer) {
    return kPercent * package_rouge(prediction, answer).l.f;
  });
}

std::string_view first_line_of_code(std::string_view prediction) {
  skip_any(prediction, "\n");
  const std::vector<std::string_view> lines = split_at(prediction, '\n');
  const auto code = std::ranges::find_if(lines, [](std::string_view line) {
    return !contains(line, "`") && !contains(line, "#") && !contains(line, "//");
  });
  return code == lines.end() ? "" : *code;
}

double code_sim(std::string_view prediction, Answers answers) {
  const std::string_view code = first_line_of_code(prediction);
  return best_of(answers, [&](const std::string& answer) { return fuzzy_ratio(code, answer); });
}

std::optional<std::string_view> last_box(std::string_view text) {
  const size_t start = text.rfind(kBoxOpening);
  if (start == std::string_view::npos) return std::nullopt;
  text.remove_prefix(start + kBoxOpening.size());
  int64_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '{') ++depth;
    if (text[at] == '}' && depth-- == 0) return text.substr(0, at);
    if (text[at] == '\\') ++at;
  }
  return std::nullopt;
}

double boxed(std::string_view prediction, Answers answers) {
  const std::optional<std::string_view> box = last_box(prediction);
  return percent_if(box && std::ranges::count(answers, *box) > 0);
}

std::vector<std::string> metric_choices() {
  std::vector<std::string> names;
  names.reserve(kMetrics.size() + 1);
  for (const auto& [name, metric] : kMetrics) names.emplace_back(name);
  names.emplace_back("ruler");
  return names;
}

Metric find_metric(std::string_view name) {
  for (const auto& [known, metric] : kMetrics) {
    if (known == name) return metric;
  }
  throw InputError("{}", unknown_name("metric", name, metric_choices()));
}

double ruler_score(std::string_view subtask, std::string_view variant, std::string_view prediction,
                   Answers answers) {
  if (variant != "official" && variant != "kvpress") {
    throw InputError("{}", unknown_name("variant", variant, {"official", "kvpress"}));
  }
  const auto is_control = [](unsigned char byte) { return byte < ' '; };
  std::string clean(trim(prediction));
  if (variant == "official") {
    std::ranges::replace_if(clean, is_control, '\n');
  } else {
    std::erase_if(clean, is_control);
  }
  const Metric metric = subtask.starts_with("qa_") ? string_match_part : string_match_all;
  return metric(trim(clean), answers);
}

}  // namespace kvbench::tasks
