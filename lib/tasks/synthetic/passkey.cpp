// The wording and both metrics are those of henryzhongsc/longctx_bench 72204d0.
#include "tasks/scoring/blocks.h"
#include "tasks/scoring/metrics.h"
#include "tasks/scoring/words.h"
#include "tasks/synthetic/haystack.h"

namespace kvbench::tasks {
namespace {

Needle draw_passkey(Random random, int64_t digits) {
  constexpr int64_t kNewTokens = 256;
  std::string key(digits, '0');
  for (char& digit : key) digit = static_cast<char>('0' + random.below(10));
  return {.opening =
              "There is an important info hidden inside a lot of irrelevant text. Find it and "
              "memorize it. I will quiz you about the important information there.\n",
          .text = fmt::format("The pass key is {0}. Remember it. {0} is the pass key.", key),
          .question = "\nWhat is the pass key? The pass key is ",
          .answer = key,
          .max_new_tokens = kNewTokens};
}

class Passkey : public Task {
 public:
  void declare(Params& params) override {
    constexpr double kMostDigits = 200;
    grid_.declare(params);
    params.add("digits", digits_, between(1, kMostDigits), "The length of the key.");
  }

  void prepare(const std::filesystem::path& /*folder*/) override { grid_.check(); }

  TaskTraits traits() const override {
    return {.variant = "official", .metric = "passkey_exact_match", .subtasks = {"passkey"}};
  }

  std::unique_ptr<Samples> samples(const TaskSetting& setting) const override {
    const auto draw = [digits = digits_](Random random) { return draw_passkey(random, digits); };
    return haystack_samples(grid_, {.task = "passkey", .draw = draw}, setting);
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    return string_match_part(without_case_and_punctuation(prediction.text), sample.answers);
  }

  FurtherScores score_further(const Sample& sample, const Prediction& prediction) const override {
    return {{"score_partial_match", best_of(sample.answers, [&](const std::string& key) {
               return kPercent * longest_common_run(key, prediction.text) / std::ssize(key);
             })}};
  }

 private:
  HaystackGrid grid_;
  int64_t digits_ = 64;
};

const RegisterTask<Passkey> kPasskey{
    "passkey", "A key of 64 digits in prose, by length and depth, with exact and partial match."};

}  // namespace
}  // namespace kvbench::tasks
