// Expected values are worked out by hand, or are what the named Python package gives.
#include <cmath>

#include "support.h"
#include "tasks/scoring/blocks.h"
#include "tasks/scoring/metrics.h"
#include "tasks/scoring/overlap.h"

namespace kvbench::tasks {
namespace {

using doctest::Approx;
using List = std::vector<std::string>;

struct Scorer {
  ConfiguredTask task;

  Scorer(const char* name, const char* variant)
      : task(configure(fmt::format(R"({{"name": "{}", "variant": "{}"}})", name, variant))) {}

  double operator()(const char* subtask, std::string_view text, List answers,
                    List classes = {}) const {
    return task->score(
        {.key = {.subtask = subtask}, .answers = std::move(answers), .classes = std::move(classes)},
        {text});
  }
};

TEST_CASE("the package rouge counts sets of words, and sentences end at full stops") {
  const PrecisionRecall blank_sentence = package_rouge("a b. . c", "a c. ").l;
  CHECK(blank_sentence.precision == 0.75);
  CHECK(blank_sentence.recall == 1);
  CHECK(package_rouge("a a b", "a b b").l.f == Approx(1));
  const Rouge turned = package_rouge("c a b", "a b c D");
  CHECK(turned.one.recall == 0.75);
  CHECK(turned.two.precision == 0.5);
  CHECK(turned.l.recall == 0.5);
  CHECK(package_rouge("...", "a").l.f == 0);
  std::string endless = "a";
  for (int word = 0; word < 1200; ++word) endless += " x";
  CHECK(package_rouge(endless, "a").l.recall == 0);
  CHECK(package_rouge(endless.substr(0, 1001), "a").l.recall == 1);
}

TEST_CASE("rougeLsum unites the matches of a line, and counts a predicted word once") {
  // Lin's example: the union is w1 w2 w3 w5, of 5 and 10 words.
  CHECK(rouge_lsum("w1 w2 w6 w7 w8\nW1, w3 w8 w9 w5.", "w1 w2 w3 w4 w5") == Approx(8.0 / 15));
  CHECK(rouge_lsum("a", "a\na") == Approx(2.0 / 3));
  CHECK(rouge_lsum("", "") == 0);
}

TEST_CASE("BLEU is of one n-gram size, clipped, and short predictions pay") {
  CHECK(bleu("a a a b", "a b c", 1) == 0.5);
  CHECK(bleu("a b", "a b c d", 1) == Approx(std::exp(-1)));
  CHECK(bleu("a b c d e", "a b c d", 4) == 0.5);
  CHECK(bleu("", "a", 1) == 0);
}

TEST_CASE("code is compared as difflib does, on the first line that is no comment") {
  CHECK(fuzzy_ratio("tide", "diet") == 25);
  CHECK(fuzzy_ratio("diet", "tide") == 50);
  CHECK(levenshtein_ratio("tide", "diet") == 50);  // "de" is common
  CHECK(levenshtein_ratio("", "diet") == 0);
  CHECK(fuzzy_ratio("é", "éabcdefghijklmn") == 12);  // 12.5
  // From 200 characters on, a frequent one cannot start a match.
  CHECK(fuzzy_ratio("x" + std::string(99, 'a'), std::string(199, 'a')) == 66);
  CHECK(fuzzy_ratio("x" + std::string(99, 'a'), std::string(200, 'a')) == 0);
  CHECK(code_sim("\n```c\n// so\nx = 1;\ny", List{"x = 1;"}) == 100);
  CHECK(code_sim("# only", List{"x"}) == 0);
}

TEST_CASE("LongBench's scorers, with their quirks") {
  const Scorer official("longbench", "official");
  CHECK(official("trec", "a ab abc", {"abc"}, {"a", "ab", "abc"}) == 50);
  CHECK(official("trec", "\nCity\nDate", {"City"}, {"Date", "City"}) == 100);
  CHECK(official("triviaqa", "\nThe Nile\nQuestion: next", {"Amazon", "nile"}) == 100);
  CHECK(official("hotpotqa", "\nThe Nile\nQuestion: next", {"nile"}) == 50);
  CHECK(official("passage_count", "8, not 18 or 08; 8", {"8"}) == 50);
  CHECK(official("passage_retrieval_zh", "段落3和4", {"段落3"}) == 50);
  CHECK(official("qmsum", "a b", {"a c"}) == Approx(50));
  CHECK(official("lcc", "  ab", {"  ab"}) == 100);
  CHECK(Scorer("longbench", "kvpress")("lcc", "  ab", {"  ab"}) == 67);
  CHECK(Scorer("longbench_e", "kvpress")("lcc", "  ab", {"  ab"}) == 100);
  CHECK(
      error_of([&] { official("hotpot", "", {"a"}); }).starts_with(R"(unknown subtask "hotpot")"));
}

TEST_CASE("LongBench-E and v2 also score each sample within its groups") {
  const auto by_length = [](double length) {
    return configure(R"("longbench_e")")
        ->further_scores(
            {.key = {.subtask = "qasper"}, .answers = {"x"}, .metrics = {{"length", length}}},
            {"x"});
  };
  CHECK(by_length(3999) == FurtherScores{{"score_0-4k", 100}});
  CHECK(by_length(4000) == FurtherScores{{"score_4-8k", 100}});
  CHECK(by_length(8000) == FurtherScores{{"score_8k+", 100}});
  const Sample hard{.answers = {"B"},
                    .metrics = {{"difficulty_hard", 1}, {"length_long", 1}, {"kl", 1}}};
  CHECK(configure(R"("longbench_v2")")->further_scores(hard, {"The correct answer is B"}) ==
        FurtherScores{{"score_hard", 100}, {"score_long", 100}});
}

TEST_CASE("LongBench v2 takes one letter, and kvpress any that is given") {
  const Scorer official("longbench_v2", "official");
  const char* both = "The correct answer is A. No: The correct answer is **(C)**";
  CHECK(official("", both, {"C"}) == 100);
  CHECK(official("", both, {"A"}) == 0);
  CHECK(official("", "C", {"C"}) == 0);
  CHECK(Scorer("longbench_v2", "kvpress")("", both, {"A"}) == 100);
}

TEST_CASE("InfiniteBench's scorers, and where the paper's differ") {
  struct Case {
    const char* subtask;
    const char* text;
    List labels;
    double paper;
    double current;
  };
  const List choice{"the mill", "B"};
  const std::vector<Case> cases{
      {"passkey", "It is 71432, not 1.", {"71432"}, 100, 100},
      {"number_string", "1: 22", {"22"}, 0, 0},
      {"kv_retrieval", R"(is: "ab-c".)", {"ab-c"}, 100, 100},
      {"kv_retrieval", "ab-cd", {"ab-c"}, 0, 0},
      {"code_run", "7, so `-012`.", {"-12"}, 100, 100},
      {"code_run", "12 it is", {"12"}, 0, 0},
      {"math_find", "It is 2.50, or 3", {"2.5"}, 100, 100},
      {"math_find", "88.5", {"88"}, 0, 0},
      {"math_calc", "[1, 04, 9, 3]", {"1", "4", "8", "3"}, 50, 50},
      {"math_calc", "1 4", {"[1,4,8,3]"}, 50, 50},
      {"longbook_qa_chn", "胡，斐！", {"胡一刀"}, 40, 40},
      {"longbook_sum_eng", "A b", {"a c"}, 50, 50},
      {"longdialogue_qa_eng", "It is Ace.", {"ACE", "SAM R"}, 100, 100},
      {"longdialogue_qa_eng", "Sam Rothstein", {"ACE", "SAM R"}, 0, 100},
      {"longbook_choice_eng", "A man says B", choice, 0, 100},
      {"longbook_choice_eng", "the answer is: the mill", choice, 100, 100},
      {"longbook_choice_eng", "so {B} or C", choice, 100, 100},
      {"longbook_choice_eng", "the answer is C, not B or D", choice, 0, 0},
      {"code_debug", "B: it crashes", choice, 100, 100},
      {"code_debug", "I pick B", choice, 0, 100},
      {"code_debug", "The answer is: Option **B**, not C", {"B"}, 100, 100},
      {"code_debug", "C", choice, 0, 0},
  };
  const Scorer official("infinitebench", "official");
  const Scorer kvpress("infinitebench", "kvpress");
  for (const Case& one : cases) {
    INFO(std::string(one.text));
    CHECK(official(one.subtask, one.text, one.labels) == one.current);
    CHECK(kvpress(one.subtask, one.text, one.labels) == one.current);
    const FurtherScores further = official.task->further_scores(
        {.key = {.subtask = one.subtask}, .answers = one.labels}, {one.text});
    CHECK((further.empty() ? one.current : further.at("score_paper")) == one.paper);
  }
}

TEST_CASE("a cloze counts by its masks, and kvpress counts an unparsable one once") {
  const Sample cloze{.key = {.subtask = "shortdep_cloze"},
                     .answers = {R"({"m0": "Ann Lee", "m1": "Rome", "m2": "Bo", "m3": "Al"})"}};
  const Scorer official("loogle", "official");
  const Prediction answer{" {'m0': 'Ann', 'm1': 'Rome', 'm2': 'bo'}"};
  CHECK(official.task->score(cloze, answer) == 25);
  CHECK(official.task->further_scores(cloze, answer) ==
        FurtherScores{{"weight", 4}, {"score_partial_match", 50}, {"weight_partial_match", 4}});
  const Prediction chatty{"Sure: {'m1': 'Rome'}"};
  CHECK(official.task->score(cloze, chatty) == 0);
  CHECK(official.task->further_scores(cloze, chatty).at("weight") == 4);
  CHECK(Scorer("loogle", "kvpress").task->further_scores(cloze, chatty).at("weight") == 1);
  CHECK(official("longdep_qa", "a b x y z", {"a b c d"}) == 50);
}

TEST_CASE("a box is balanced, but for kvpress") {
  const char* fraction = R"(\boxed{3}, no: \boxed{\frac{1}{2}}.)";
  const List half{R"(\frac{1}{2})"};
  CHECK(boxed(fraction, half) == 100);
  CHECK(boxed(R"(\boxed{\left\{1\right.})", List{R"(\left\{1\right.)"}) == 100);
  CHECK(boxed(R"(\boxed{3)", List{"3"}) == 0);
  const Scorer math("math500", "kvpress");
  CHECK(math("", fraction, half) == 0);
  CHECK(math("", fraction, {"3"}) == 100);
  CHECK(math("", "3", {"3"}) == 0);
  CHECK(math.task->further_scores({.answers = half}, {fraction}) ==
        FurtherScores{{"score_answered", 100}, {"score_balanced", 100}, {"score_with_trace", 0}});
  const Scorer aime("aime25", "kvpress");
  CHECK(aime("", R"(\boxed{3} \boxed{70)", {"70"}) == 100);
  CHECK(aime("", "70", {"70"}) == 100);
}

TEST_CASE("a passkey is matched whole, and by its longest right stretch") {
  const ConfiguredTask task = configure(R"("passkey")");
  const Sample sample{.answers = {"12345678"}};
  CHECK(task->score(sample, {"It is 12,345,678."}) == 100);
  CHECK(task->score(sample, {"12045678"}) == 0);
  CHECK(task->further_scores(sample, {"12045678"}).at("score_partial_match") == 62.5);
}

TEST_CASE("kvpress's precision is the share of the needle that was recovered") {
  const FurtherScores scores =
      Scorer("needle", "kvpress").task->further_scores({.answers = {"a b c d"}}, {"a b"});
  CHECK(scores.at("score_rouge-l_p") == 50);
  CHECK(scores.at("score_rouge-l_r") == 100);
}

}  // namespace
}  // namespace kvbench::tasks
