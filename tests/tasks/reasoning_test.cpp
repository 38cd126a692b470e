#include <set>

#include "base/scan.h"
#include "support.h"

namespace kvbench::tasks {
namespace {

using List = std::vector<std::string>;

std::string sums(int first, int count) {
  std::string rows;
  for (int number = first; number < first + count; ++number) {
    rows += dump_json({{"question", fmt::format("Q{}?", number)},
                       {"answer", fmt::format("So 1.\n#### {},000", number)}});
    rows += '\n';
  }
  return rows;
}

TEST_CASE("GSM8K's context is solved examples, which never include the question") {
  const Source source;
  source.write("main/test-00000-of-00001.jsonl", sums(1, 2));
  const Sample alone = source.read("gsm8k").at(0);
  CHECK(alone.context == "Question: Q2?\nAnswer: So 1.\n#### 2,000\n\n");
  CHECK(alone.question == "Question: Q1?\nAnswer:");
  CHECK(alone.answers == List{"1000"});
  CHECK(alone.stop == List{"Question:"});
  CHECK(contains(source.refusal("gsm8k", R"(, "shots": 2)"), "shots is 2, but there are only 1"));

  source.write("main/train-00000-of-00001.jsonl", sums(50, 40));
  const std::vector<Sample> samples = source.read("gsm8k");
  CHECK(samples[0].context.size() == 5 * (alone.context.size() + 2));
  CHECK(samples[0].key.context_id != samples[1].key.context_id);
  CHECK(source.read("gsm8k", R"(, "shots": 0)").at(0).context.empty());
  source.write("bad.jsonl", R"({"question": "Q", "answer": "So 1."})");
  CHECK(contains(source.refusal("gsm8k", "", "bad.jsonl"), "bad.jsonl:1: answer must be a number"));
}

TEST_CASE("GSM8K compares the last number as text, and strictly the first marked one") {
  const ConfiguredTask task = configure(R"("gsm8k")");
  const Sample sample{.answers = {"1800"}};
  CHECK(task->score(sample, {"3 eggs make $1,800."}) == 100);
  CHECK(task->score(sample, {"1800.0"}) == 0);
  CHECK(task->score(sample, {"-1800"}) == 0);
  CHECK(task->score(sample, {"#### 1800\n#### 7"}) == 0);
  CHECK(task->score(sample, {""}) == 0);
  CHECK(task->further_scores(sample, {"#### 1,800\n#### 7"}).at("score_strict") == 100);
  CHECK(task->further_scores(sample, {"1800"}).at("score_strict") == 0);
}

TEST_CASE("AIME24 has R-KV's plain prompt, and compares the last box as an integer") {
  const Source source;
  source.write("aime_2024_problems.jsonl", R"({"ID": "I-1", "Problem": "{x}?", "Answer": "025"})");
  const ConfiguredTask task = source.task("aime24");
  const Sample sample = all_samples(task).at(0);
  CHECK(sample.context == "You are given a math problem.\n\nProblem: {x}?");
  CHECK(sample.question.ends_with("in the format: Final answer:  \\boxed{}"));
  CHECK_FALSE(task->traits().chat_template);
  CHECK_FALSE(task->traits().final_newline);
  CHECK(task->score(sample, {R"(\boxed{7}, no: \boxed{ 0025 })"}) == 100);
  CHECK(task->score(sample, {R"(\boxed{25}, no: \boxed{7})"}) == 0);
  CHECK(task->score(sample, {R"(\boxed{25}</think>25)"}) == 0);
  CHECK(task->score({.answers = {"0"}}, {R"(\boxed{})"}) == 0);
}

TEST_CASE("GPQA asks each question four times, and reads the first answer after the trace") {
  const Source source;
  std::string rows =
      "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3,Writer\n";
  for (int row = 0; row < 10; ++row) rows += fmt::format("Q{}?,yes,no,nor,never,Al\n", row);
  source.write("gpqa_diamond.csv", rows);
  const ConfiguredTask task = source.task("gpqa");
  const std::vector<Sample> samples = all_samples(task);
  REQUIRE(samples.size() == 40);
  CHECK(task->samples(kSetting)->warnings().empty());
  CHECK(samples[0].context.ends_with("before answering.\n\nQ0?"));
  CHECK(samples[0].key.context_id == samples[3].key.context_id);
  std::set<std::string> letters;
  for (const Sample& sample : samples) {
    CHECK(contains(sample.question, fmt::format("\n{}) yes", sample.answers.at(0))));
    letters.insert(sample.answers[0]);
  }
  CHECK(letters.size() == 4);
  const Sample third{.answers = {"C"}};
  CHECK(task->score(third, {"<think>Answer: A</think>ANSWER : $C$\nAnswer: D"}) == 100);
  CHECK(task->score(third, {"Answer: c\nAnswer: C"}) == 0);
  CHECK(task->score(third, {"C"}) == 0);
}

}  // namespace
}  // namespace kvbench::tasks
