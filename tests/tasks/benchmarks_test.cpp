#include "base/scan.h"
#include "support.h"

namespace kvbench::tasks {
namespace {

using List = std::vector<std::string>;

constexpr std::string_view kKvpress = R"(, "variant": "kvpress")";
constexpr std::string_view kTrec =
    R"({"context": "{input}", "input": "Q\nType:", "answers": ["x"], "all_classes": ["x", "y"], "length": 7})"
    "\n";

List ids(const std::vector<Sample>& samples) {
  List all;
  for (const Sample& sample : samples) all.push_back(sample.key.id);
  return all;
}

TEST_CASE("LongBench's rows become the official prompts, or kvpress's") {
  const Source source;
  source.write("data/trec.jsonl", kTrec);
  const Sample official = source.read("longbench").at(0);
  CHECK(official.context ==
        "Please determine the type of the question below. Here are some examples of questions.\n\n"
        "{input}\n");
  CHECK(official.question == "Q\nType:");
  CHECK(official.answer_prefix.empty());
  CHECK(official.max_new_tokens == 64);
  CHECK(official.classes == List{"x", "y"});
  const Sample kvpress = source.read("longbench", kKvpress).at(0);
  CHECK(kvpress.context == official.context);
  CHECK(kvpress.question == "Q\n");
  CHECK(kvpress.answer_prefix == "Type:");
  CHECK(kvpress.max_new_tokens == 84);

  const TaskTraits plain = source.task("longbench")->subtask_traits("trec");
  CHECK_FALSE(plain.chat_template);
  CHECK_FALSE(plain.final_newline);
  CHECK(plain.truncation == "middle");
  CHECK(source.task("longbench")->subtask_traits("qasper").chat_template);
  const TaskTraits framed = source.task("longbench", kKvpress)->subtask_traits("trec");
  CHECK(framed.chat_template);
  CHECK(framed.truncation == "end");
}

TEST_CASE("every subtask has a prompt in both variants") {
  const Source source;
  const std::string row = R"x({"context": "@c", "input": "The sum of func_1(-2)", "answers": "x",
      "answer": "{'m': 'x'}", "question": "q", "all_classes": "x", "length": 1, "problem": "@c",
      "options": ["a", "b", "c", "{'m': 'x'}"]})x";
  for (const char* name : {"longbench", "longbench_e", "infinitebench", "loogle", "aime25"}) {
    const List subtasks = configure(dump_json(name))->traits().subtasks;
    for (const std::string& subtask : subtasks) {
      for (const char* end : {".json", "_e.json"}) source.write(subtask + end, "[" + row + "]");
    }
    source.write("test.json", "[" + row + "]");
    for (const std::string_view keys : {std::string_view(), kKvpress}) {
      const std::vector<Sample> samples = source.read(name, keys);
      CHECK(samples.size() == subtasks.size());
      for (const Sample& sample : samples) {
        INFO(sample.key.id);
        CHECK(contains(sample.context, "@c"));
        for (const char* field :
             {"{input}", "{question}", "{A}", "{call}", "{target}", "{function}"}) {
          CHECK_FALSE(contains(sample.context + sample.question, field));
        }
        CHECK(sample.stop.empty() == (sample.key.subtask != "samsum" || !keys.empty()));
      }
    }
  }
}

TEST_CASE("a source gives the subtasks that it holds, and must hold those that are named") {
  const Source source;
  const std::string rows = fmt::format("{0}{0}not read\n", kTrec);
  source.write("trec.jsonl", rows);
  source.write("lsht/test-00000.jsonl", kTrec);
  source.write("mine.jsonl", kTrec);
  CHECK(ids(source.read("longbench", R"(, "samples": 2)")) == List{"trec-0", "trec-1", "lsht-0"});
  CHECK(ids(source.read("longbench", R"(, "subtasks": "lsht")", "mine.jsonl")) == List{"lsht-0"});
  CHECK(source.refusal("longbench").starts_with("longbench: ./trec.jsonl:3:"));
  CHECK(source.refusal("longbench", R"(, "subtasks": ["lsht", "lcc"])")
            .ends_with("there are no rows of lcc, in a file such as lcc.jsonl"));
  CHECK(source.refusal("longbench_e").ends_with("in a file such as qasper_e.jsonl"));
  CHECK(source.refusal("longbench", "", "mine.jsonl") ==
        "longbench: mine.jsonl:1: neither the row nor the file's name tells the subtask; name one "
        "in subtasks");
  CHECK(source.refusal("longbench", "", "data/lost.jsonl")
            .starts_with("longbench: data/lost.jsonl: no such"));
  CHECK(source.task("longbench", "", "owner/name@v1").resolved()["source"] == "owner/name@v1");
}

TEST_CASE("kvpress's rows are taken as they are, under its variant only") {
  const Source source;
  source.write("test.csv",
               "context,question,answer_prefix,answer,max_new_tokens\n\" \",1+1?,,\"[0, 2]\",9\n");
  const Sample sample = source.read("math500", kKvpress).at(0);
  CHECK(sample == Sample{.key = sample.key,
                         .context = " ",
                         .question = "1+1?",
                         .answers = {"[0, 2]"},
                         .max_new_tokens = 9});
  CHECK(source.refusal("math500").ends_with(
      R"(test.csv:2: the row holds a prompt of kvpress's; set "variant" to "kvpress")"));
}

TEST_CASE("LongBench v2 trims its fields, and kvpress does not") {
  const Source source;
  source.write("data.json",
               R"([{"context": " c ", "question": "q\n", "choice_A": "a", "choice_B": 2,
      "choice_C": "c", "choice_D": "d", "answer": "B", "difficulty": "hard", "length": "long"}])");
  const Sample official = source.read("longbench_v2").at(0);
  CHECK(official.context.ends_with("below.\n\n<text>\nc\n</text>\n\n"));
  CHECK(contains(official.question, "question: q\nChoices:\n(A) a\n(B) 2\n"));
  CHECK(official.metrics ==
        std::map<std::string, double>{{"difficulty_hard", 1}, {"length_long", 1}});
  CHECK(source.read("longbench_v2", kKvpress)
            .at(0)
            .context.ends_with("below.\n<text>\n c \n</text>\n\n"));
}

TEST_CASE("InfiniteBench's prompts and labels are derived from the row") {
  const Source source;
  source.write("math_find.jsonl",
               R"({"context": "[1]", "input": "The Third largest number of it is", "answer": 1})");
  source.write("code_run.jsonl",
               R"({"context": "c", "input": "func_x, func_12(-3).", "answer": [4]})");
  source.write(
      "code_debug.jsonl",
      R"({"context": "c", "input": "", "answer": ["g"], "options": ["e", "f", "g", "h"]})");
  const std::vector<Sample> samples = source.read("infinitebench");
  CHECK(samples.at(0).context ==
        "What is the third largest number in the following list?\n\n[1]\n\n");
  CHECK(samples.at(1).context.starts_with("There is a function called func_12 in"));
  CHECK(samples.at(1).question.ends_with("The value of func_12(-3) is"));
  CHECK(samples.at(2).answers == List{"g", "C"});
  CHECK(source.read("infinitebench", kKvpress).at(2).answers == List{"C"});
}

TEST_CASE("LooGLE's questions on one document share its context") {
  const Source source;
  source.write(
      "shortdep_cloze.jsonl",
      R"({"input": "doc", "qa_pairs": "[{'Q': 'q', 'A': {'m': 'x'}}, {'Q': \"r's\", 'A': {'m': 'y'}}]"})");
  source.write("longdep_summarization.jsonl",
               R"({"input": "doc", "qa_pairs": "none", "output": "s"})");
  const std::vector<Sample> samples = source.read("loogle");
  REQUIRE(ids(samples) == List{"longdep_summarization-0", "shortdep_cloze-0", "shortdep_cloze-1"});
  CHECK(samples[0].answers == List{"s"});
  CHECK(samples[1].key.context_id == samples[2].key.context_id);
  CHECK(samples[2].context.ends_with("'Bethel Horizon'}\ndoc"));
  CHECK(samples[2].question.starts_with("\n Question: r's What are"));
  CHECK(samples[2].answers == List{R"({"m":"y"})"});
}

TEST_CASE("RULER's published rows take the place of generated ones") {
  const Source source;
  source.write(
      "4096/test.jsonl",
      R"({"context": "1 7", "question": "q", "answer_prefix": "p", "answer": ["7"], "task": "vt", "max_new_tokens": 30}
{"context": "7 2", "question": "q", "answer_prefix": "p", "answer": ["7"], "task": "niah_single_1", "max_new_tokens": 128})");
  source.write(
      "8192/niah_single_1/validation.jsonl",
      R"({"input": "It is 5.\nWhat is the special magic x?", "answer_prefix": " The special magic x is", "outputs": ["5"]})");
  CHECK(ids(source.read("ruler")) == List{"vt-4096-0", "niah_single_1-4096-0"});
  const std::vector<Sample> samples =
      source.read("ruler", R"(, "subtasks": "niah_single_1", "context_lengths": [4096, 8192])");
  REQUIRE(ids(samples) == List{"niah_single_1-4096-0", "niah_single_1-8192-0"});
  CHECK(samples[0].context == "7 2");
  CHECK(samples[1] == Sample{.key = samples[1].key,
                             .context = "It is 5.\n",
                             .question = "What is the special magic x? ",
                             .answer_prefix = "The special magic x is",
                             .answers = {"5"},
                             .evidence = {"5"},
                             .max_new_tokens = 128});
  source.write("vt.jsonl", R"({"input": "no question", "outputs": ["5"]})");
  CHECK(source.refusal("ruler", "", "vt.jsonl")
            .starts_with("ruler: vt.jsonl:1: this is no prompt of vt"));
}

int64_t length_of(const Sample& sample) {
  const std::string text = sample.context + " " + sample.question + " " + sample.answer_prefix;
  return std::ssize(split_words(text)) + kSetting.framing_tokens + sample.max_new_tokens;
}

TEST_CASE("a grid fills each length, and hides the needle between sentences at each depth") {
  for (const char* name : {"needle", "passkey"}) {
    const std::vector<Sample> samples = all_samples(configure(fmt::format(
        R"({{"name": "{}", "context_lengths": [500, 4000], "depths": [0, 60, 100], "samples": 2}})",
        name)));
    REQUIRE(samples.size() == 12);
    CHECK(samples[9].key.id == fmt::format("{}-4000-depth60-1", name));
    CHECK(samples[9].answers == samples[3].answers);
    CHECK(samples[9].answers != samples[8].answers);
    CHECK(samples[0].answers[0].size() == (name == std::string("needle") ? 7 : 64));
    for (const Sample& sample : samples) {
      CHECK(length_of(sample) <= sample.key.context_length);
      CHECK(length_of(sample) >= sample.key.context_length * 0.998);
      REQUIRE(contains(sample.evidence.at(0), sample.answers[0]));
      const size_t place = sample.context.find(sample.evidence[0]);
      const double depth = sample.metrics.at("depth");
      if (depth == 0) CHECK(place == sample.context.find('\n') + 1);
      if (depth == 60) CHECK(contains(".?!\"'", sample.context.substr(place - 2, 1)));
      if (depth == 100) CHECK(trim(sample.context).ends_with(sample.evidence[0]));
      if (sample.key.context_length < 4000) continue;
      CHECK(std::abs((100.0 * place / sample.context.size()) - depth) < 3);
    }
  }
}

TEST_CASE("a length that is too short for a needle names the least that fits") {
  // 26 words of instruction, 12 of needle, 1 of haystack, 9 of question, 30 of framing, 256 new.
  const auto refusal = [](int length) {
    return error_of([&] {
      all_samples(
          configure(fmt::format(R"({{"name": "passkey", "context_lengths": {}}})", length)));
    });
  };
  CHECK(refusal(333) == "passkey: context length 333 is too short: it needs at least 334");
  CHECK(refusal(334) == "no error");
}

TEST_CASE("kvpress's needle goes between tokens, in 150 fewer than the length") {
  const Source source;
  source.write("test.jsonl", R"({"context": "1 2 3 4 5 6 7", "needle": " 98 99", "question": "q",)"
                             R"( "answer_prefix": "p", "max_new_tokens": 40})");
  const Sample sample =
      source.read("needle", R"(, "variant": "kvpress", "context_lengths": 157, "depths": 50)")
          .at(0);
  CHECK(sample.context == "This is a very long story book: <book> 1 2 98 99 3 4 5  </book>.");
  CHECK(sample.answers == List{"98 99"});
  CHECK(sample.max_new_tokens == 40);
}

}  // namespace
}  // namespace kvbench::tasks
