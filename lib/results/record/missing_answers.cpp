#include "results/record/missing_answers.h"

#include "base/lists.h"
#include "base/trace.h"
#include "base/utf8.h"

namespace kvbench::results {
namespace {

constexpr std::string_view kEmpty = "the answer is empty";
constexpr std::string_view kUnfinished =
    "the thinking trace never closes, so there is no answer; max_new_tokens may be too low";

}  // namespace

void note_missing_answer(std::string_view prediction, std::vector<std::string>& warnings) {
  if (!trim(answer_in(prediction)).empty()) return;
  add_once(std::string(leaves_trace_open(prediction) ? kUnfinished : kEmpty), warnings);
}

bool is_worth_reporting(std::string_view warning, int64_t count, int64_t all) {
  constexpr int64_t kOneIn = 20;
  return warning != kEmpty || count * kOneIn > all;
}

}  // namespace kvbench::results
