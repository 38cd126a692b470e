// Expected scores are worked out by hand, or are what SCBench's own functions and NLTK give.
#include "base/scan.h"
#include "support.h"
#include "tasks/scoring/overlap.h"

namespace kvbench::tasks {
namespace {

using doctest::Approx;
using List = std::vector<std::string>;

constexpr std::string_view kMultiRequest = R"(, "mode": "multi_request")";

std::string row_of_turns(const Json& context, const std::vector<Json>& turns) {
  return dump_json({{"context", context}, {"repo", "r"}, {"multi_turns", turns}}) + '\n';
}

TEST_CASE("an SCBench row is a dialogue of at most five turns, or as many questions") {
  const Source source;
  const Json turn{{"input", "Which?"}, {"answer", List{"AB", "CD"}}};
  source.write("scbench_vt/test-00000-of-00001.jsonl",
               row_of_turns("one", {turn}) + row_of_turns("two", std::vector(7, turn)));
  const std::vector<Sample> dialogues = source.read("scbench");
  REQUIRE(dialogues.size() == 2);
  const Sample& second = dialogues[1];
  CHECK(second.context + second.question == "two\n\nWhich?");
  REQUIRE(second.later_turns.size() == 4);
  CHECK(second.later_turns[3] == Sample{.key = second.key,
                                        .question = "Which?",
                                        .answers = {"AB", "CD"},
                                        .max_new_tokens = 30,
                                        .gold_reply = "['AB', 'CD']"});
  const std::vector<Sample> questions = source.read("scbench", kMultiRequest);
  REQUIRE(questions.size() == 6);
  CHECK(questions[5].context + questions[5].question == "twoWhich?");
  CHECK(questions[5].key.context_id == questions[1].key.context_id);
  CHECK(questions[5].later_turns.empty());
}

TEST_CASE("SCBench's prompts are the authors', with their oddities") {
  const Source source;
  const auto first = [&](const char* subtask, std::string_view mode = "") {
    return source.read("scbench", fmt::format(R"(, "subtasks": "{}"{})", subtask, mode)).at(0);
  };
  std::vector<Json> finds;
  for (const char* which : {"largest", "smallest", "median"}) {
    finds.push_back({{"input", fmt::format("The {} number is", which)}, {"answer", 14}});
  }
  source.write("data/scbench_mf.jsonl", row_of_turns({3, 14}, finds));
  const Sample find = first("mf");
  CHECK(find.context + find.question ==
        "What is the largest number?\n\n[3, 14]\n\nThe largest number is");
  CHECK(find.gold_reply == "14");
  CHECK(find.later_turns.at(0).question == "What is the median number?\n\nThe smallest number is");
  const Sample apart = first("mf", kMultiRequest);
  CHECK(apart.context == "The largest number is\n\n[3, 14]");
  CHECK(apart.question == "What is the largest number?\n\nThe largest number is");

  const Json turn{{"input", "Who?"}, {"answer", "Bo"}, {"options", List{"Al", "Bo", "Cy", "Di"}}};
  for (const char* name :
       {"choice_eng", "summary", "kv", "prefix_suffix", "qa_eng", "qa_chn", "many_shot"}) {
    source.write(fmt::format("scbench_{}.jsonl", name), row_of_turns("@c", {turn, turn}));
    CHECK(contains(first(name).context, "@c"));
    CHECK(contains(first(name).later_turns.at(0).question, "Who?"));
  }
  const Sample choice = first("choice_eng");
  CHECK(choice.question ==
        "Question: Who?\nA. Al\nB. Bo\nC. Cy\nD. Di\n\nThe the correct answer is");
  CHECK(choice.answers == List{"Bo", "B"});
  CHECK(choice.gold_reply == "Bo");
  CHECK(first("summary").answer_prefix.empty());
  CHECK(first("summary").later_turns.at(0).answer_prefix == "This paper");

  source.write("scbench_summary_with_needles.jsonl", row_of_turns("c", {turn}));
  CHECK(contains(source.refusal("scbench"),
                 "scbench_summary_with_needles.jsonl:1: multi_turns[0]: there is no column task"));
}

TEST_CASE("a function must be the most similar of all that its repository is asked for") {
  const Source source;
  const std::string body = "def f(x): y = x + 1 ; z = y * 2 ; w = z - 3 ; return w + ";
  const auto asks = [&](const char* name, const char* end) {
    return Json{{"task", "scbench_repoqa"}, {"input", "?"}, {"name", name}, {"answer", body + end}};
  };
  const Json key{{"task", "scbench_kv"}, {"input", "?"}, {"name", nullptr}, {"answer", "ab-12"}};
  source.write("scbench_repoqa_and_kv.jsonl",
               row_of_turns("c", {asks("f", "4"), key}) + row_of_turns("c", {asks("g", "5")}));
  const ConfiguredTask task = source.task("scbench", R"(, "samples": 1)");
  const Sample code = all_samples(task).at(0);
  const auto score = [&](const std::string& text) { return task->score(code, {text}); };
  CHECK(score(body + "4") == 100);
  CHECK(score(body + "6") == 100);
  CHECK(score(body + "5") == 0);
  CHECK(score("def f(x): y = x + 1") == 0);
  const std::string chatter = "It is the one that follows here , as far as I can see :\n";
  CHECK(score(chatter + "```python\n" + body + "4\n```\n```\nx\n```") == 100);
  CHECK(score(chatter + "```python\n" + body + "4") == 0);
  CHECK(task->further_scores(code, {body + "4"}) ==
        FurtherScores{{"score_repoqa", 100}, {"score_similarity", 100}, {"weight_class", 0}});
  const Sample& value = code.later_turns.at(0);
  CHECK(value.max_new_tokens == 80);
  CHECK(task->further_scores(value, {"It is ab-12."}) ==
        FurtherScores{{"score_kv", 100}, {"weight_class", 1}});

  CHECK(smoothed_bleu("def f(x): return x + 1", "def f(x): return x + 2") == Approx(0.759836));
  CHECK(smoothed_bleu("a b c", "a b c") == Approx(0.575720));
  CHECK(smoothed_bleu("a x b y c", "a b c") == Approx(0.060078));
  CHECK(smoothed_bleu("a", "a") == 1);
  CHECK(smoothed_bleu("", "a") == 0);
}

TEST_CASE("SCBench's scores keep two faults, and report what was intended beside them") {
  const ConfiguredTask task = configure(R"("scbench")");
  const auto sample = [](const char* subtask, List answers) {
    return Sample{.key = {.subtask = subtask}, .answers = std::move(answers)};
  };
  const auto score = [&](const char* subtask, std::string_view text, List answers) {
    return task->score(sample(subtask, std::move(answers)), {text});
  };
  const auto intended = [&](const char* subtask, std::string_view text, const char* answer) {
    return task->further_scores(sample(subtask, {answer}), {text}).at("score_intended");
  };
  CHECK(score("scbench_kv", "AB-12", {"ab-12"}) == 0);
  CHECK(score("vt", "abc, DEF", {"ABC", "DEF", "GHI"}) == 67);
  CHECK(score("qa_eng", "It was ANNABEL.", {"Anna"}) == 100);
  CHECK(score("choice_eng", "Because of the rain", {"the rain", "C"}) == 0);
  CHECK(score("choice_eng", "the answer is C.", {"the rain", "C"}) == 100);
  CHECK(score("mf", "-07.9", {"7"}) == 100);
  CHECK(score("mf", "1,000", {"1000"}) == 0);
  CHECK(score("scbench_passkey", "key 0123, 9", {"0123"}) == 100);
  CHECK(score("summary", "The cat sat.\nIt slept.", {"the cat slept"}) == Approx(75));
  CHECK(score("qa_chn", "张三", {"张三"}) == Approx(200.0 / 3));
  CHECK(score("qa_chn", "三", {"张三"}) == 100);
  CHECK(intended("qa_chn", "张三", "张三") == 100);
  CHECK(score("many_shot", "(B) cat", {"A"}) == 100);
  CHECK(intended("many_shot", "(B) cat", "A") == 0);
  CHECK(intended("many_shot", "Answer: (B) a cat", "B") == 100);
  CHECK(contains(error_of([&] { score("kw", "", {"a"}); }), "kv"));
}

}  // namespace
}  // namespace kvbench::tasks
