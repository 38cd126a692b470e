#include <cmath>

#include "support.h"
#include "tasks/rows.h"

namespace kvbench::tasks {
namespace {

using List = std::vector<std::string>;

ConfiguredTask jsonl_task(const Scratch& scratch, std::string_view rows,
                          std::string_view keys = "") {
  scratch.write("mine.jsonl", rows);
  return configure(fmt::format(R"({{"name": "jsonl", "path": "mine.jsonl"{}}})", keys),
                   scratch.path());
}

std::string row_refusal(std::string_view rows, std::string_view keys = "") {
  const Scratch scratch;
  return scratch.error_in([&] { jsonl_task(scratch, rows, keys); });
}

constexpr std::string_view kRows =
    R"({"context": "Zoë is 42.", "question": "Age?", "answer": 42.0, "task": null, "note": [1]}
{"context": "It is red.", "question": "Hue?", "answer": ["red", "crimson"], "task": "hue", "answer_prefix": "It is", "max_new_tokens": 5, "stop": "."}
{"Context": "Zoë is 42.", " QUESTION": "Who?", "answer": "Zoë", "evidence": "Zoë is"}
)";

TEST_CASE("jsonl reads kvpress's columns, and groups the questions on one context") {
  const Scratch scratch;
  const std::vector<Sample> samples = all_samples(jsonl_task(scratch, kRows));
  REQUIRE(samples.size() == 3);
  const std::string shared = samples[0].key.context_id;
  CHECK(samples[0] == Sample{.key = {"mine-0", shared, "mine"},
                             .context = "Zoë is 42.",
                             .question = "Age?",
                             .answers = {"42"},
                             .evidence = {"42"},
                             .max_new_tokens = 64});
  CHECK(samples[1] == Sample{.key = {"mine-2", shared, "mine"},
                             .context = "Zoë is 42.",
                             .question = "Who?",
                             .answers = {"Zoë"},
                             .evidence = {"Zoë is"},
                             .max_new_tokens = 64});
  CHECK(samples[2].key.context_id != shared);
  CHECK(samples[2] == Sample{.key = {"mine-1", samples[2].key.context_id, "hue"},
                             .context = "It is red.",
                             .question = "Hue?",
                             .answer_prefix = "It is",
                             .answers = {"red", "crimson"},
                             .evidence = {"red"},
                             .max_new_tokens = 5,
                             .stop = {"."}});
  CHECK(all_samples(jsonl_task(scratch, kRows, R"(, "samples": 2)")) ==
        std::vector{samples[0], samples[1]});
}

TEST_CASE("jsonl's parameters override the rows and choose the metric") {
  const Scratch scratch;
  const ConfiguredTask task =
      jsonl_task(scratch, kRows, R"(, "max_new_tokens": 9, "stop": "!", "metric": "qa_f1")");
  const Sample sample = all_samples(task).back();
  CHECK(sample.max_new_tokens == 9);
  CHECK(sample.stop == List{"!"});
  CHECK(task->traits().metric == "qa_f1");
  CHECK(task->score(sample, {"very deep red"}) == 50);
  CHECK(jsonl_task(scratch, kRows)->score(sample, {"red or crimson"}) == 100);
}

TEST_CASE("jsonl reads a file from Windows like a clean one") {
  const Scratch scratch;
  std::string saved = "\xef\xbb\xbf\r\n";
  std::string wide = "\xff\xfe";
  for (std::string_view rest = trim(kRows); !rest.empty();) {
    const char32_t character = pop_code_point(rest);
    if (character == '\n') saved += "\r\n \r";
    append_code_point(saved, character);
    wide += {static_cast<char>(character), '\0'};
  }
  const std::vector<Sample> clean = all_samples(jsonl_task(scratch, kRows));
  CHECK(all_samples(jsonl_task(scratch, saved)) == clean);
  CHECK(all_samples(jsonl_task(scratch, wide)) == clean);
}

TEST_CASE("a table gives the same samples in every format, and under other names") {
  const Scratch scratch;
  const auto read = [&](const char* name, std::string_view text, std::string_view keys = "") {
    scratch.write(name, text);
    return all_samples(configure(fmt::format(R"({{"name": "jsonl", "path": "{}"{}}})", name, keys),
                                 scratch.path()));
  };
  const std::string first =
      R"({"context": "Zoë, \"Z\"\nis 42.", "question": "", "answer": 42, "ignore_eos": true})";
  const std::string second =
      R"({"context": "Red; dark", "question": "Hue?", "answer": ["red", "it's"], "max_new_tokens": 5})";
  const std::vector<Sample> clean = read("t.jsonl", first + "\n" + second);
  REQUIRE(clean.size() == 2);
  CHECK(read("t.json", "[\n" + first + ",\n" + second + "\n]\n") == clean);
  CHECK(read("t.csv", R"(context,question,answer,ignore_eos,max_new_tokens
"Zoë, ""Z""
is 42.",,42,True,
Red; dark,Hue?,"['red' ""it's""]",,5.0
)") == clean);
  CHECK(read("t.tsv",
             "context\tquestion\tanswer\tignore_eos\tmax_new_tokens\n"
             "\"Zoë, \"\"Z\"\"\nis 42.\"\t\t42\ttrue\t\n"
             "Red; dark\tHue?\t[\"red\", \"it's\"]\t\t5") == clean);
  CHECK(
      read("t.csv",
           "\xef\xbb\xbfMy questions, May;;;;\r\n\r\nText;Task;ANSWER;ignore-eos;Max New Tokens\r\n"
           "\"Zoë, \"\"Z\"\"\r\nis 42.\";;42;TRUE;\r\n;;;;\r\n"
           "\"Red; dark\";Hue?;\"['red', \"\"it's\"\"]\";;5",
           R"(, "columns": {"context": "text", "question": "Task"})") == clean);
}

TEST_CASE("a column mapping is checked against our names and the file's") {
  CHECK(
      row_refusal(kRows, R"(, "columns": {"contxt": "text"})") ==
      R"(jsonl: columns has our names as keys: unknown column "contxt"; did you mean "context"?)");
  CHECK(row_refusal(kRows, R"(, "columns": {"stop": "end"})")
            .starts_with("jsonl: mine.jsonl:1: there is no column end among ["));
}

TEST_CASE("a broken row is named by file, line and cause") {
  const std::string start = R"({"context": "c", "question": "q")";
  const std::string good = start + R"(, "answer": "a", "sample_id": 7})" + "\n\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {start, ":32: syntax error while parsing object - unexpected end of input; expected '}'"},
      {"{\"context\": \"\xff\"}", ":14: invalid UTF-8 (byte 0xFF); save the text as UTF-8"},
      {"[" + good, ": each line must be one whole JSON object, unless the file is one list"},
      {"3", ": a row must be an object, got 3"},
      {good, R"(: the sample_id "7" is also that of line 1)"},
      {start + R"(, "answer": null})", ": the row has no answer"},
      {start + R"(, "answers": ["a"]})",
       R"(: there is no column answer among ["context", "question", "answers"]; name yours with "columns": {"answer": NAME})"},
      {start + R"(, "answer": "a", "Answer": "b"})", ": the column answer appears twice"},
      {start + R"(, "answer": []})", ": answer must not be an empty list"},
      {start + R"(, "answer": ["a", " "]})", ": answer must not be or hold a blank text"},
      {start + R"(, "answer": [["a"]]})", R"(: answer must be a text or a number, got ["a"])"},
      {start + R"(, "answer": 123456789012345678901234})",
       ": answer has too many digits for a number; put it in quotes"},
      {start + R"(, "answer": "a", "evidence": ["x"]})", R"(: evidence "x" is not in the context)"},
      {start + R"(, "answer": "a", "max_new_tokens": 0})",
       ": max_new_tokens must be between 1 and 16777216, got 0"},
      {start + R"(, "answer": "a", "max_new_tokens": "n/a"})",
       R"(: max_new_tokens must be an integer, got "n/a")"},
      {start + R"(, "answer": "a", "metrics": {"depth": "x"}})",
       R"(: metrics must be an object of numbers, got {"depth":"x"})"},
      {R"({"context": "", "question": "", "answer": "a"})",
       ": context and question must not both be empty"},
  };
  for (const auto& [row, cause] : cases) {
    CHECK(row_refusal(good + row) == "jsonl: mine.jsonl:3" + cause);
  }
  CHECK(row_refusal(" \n") == "jsonl: mine.jsonl: the file has no rows");
  CHECK(row_refusal(good, R"(, "samples": 2)") ==
        "jsonl: samples is 2, but mine.jsonl holds only 1");
}

TEST_CASE("a file that changes during a run is not misread") {
  const Scratch scratch;
  const ConfiguredTask task = jsonl_task(scratch, kRows);
  scratch.write("mine.jsonl", kRows.substr(kRows.find('\n') + 1));
  CHECK(scratch.error_in([&] { all_samples(task); }) ==
        "mine.jsonl:1: the file has changed since it was checked");
}

TEST_CASE("samples written as rows come back the same, and score the same") {
  const ConfiguredTask ruler = configure(R"({"name": "ruler", "context_lengths": 2048,
      "samples": 1, "stop": ["\n"], "ignore_eos": true})");
  const std::vector<Sample> written = all_samples(ruler);
  std::string rows;
  for (const Sample& sample : written) rows += dump_json(sample_to_row(sample)) + "\n";
  const Scratch scratch;
  const ConfiguredTask jsonl =
      jsonl_task(scratch, rows, R"(, "metric": "ruler", "variant": "kvpress")");
  std::vector<Sample> read = all_samples(jsonl);
  REQUIRE(read.size() == written.size());
  for (size_t i = 0; i < read.size(); ++i) {
    read[i].key.context_id = written[i].key.context_id;
    CHECK(read[i] == written[i]);
    const std::string text = std::string(written[i].answers[0]).insert(1, "\n");
    CHECK(jsonl->score(read[i], {text}) == ruler->score(written[i], {text}));
  }
}

// Windows over the tokens 1 to 12, each as "context | continuation".
List windows(std::string_view keys, std::optional<Token> bos = {}) {
  const Scratch scratch;
  scratch.write("text.txt", "1 2 3 4 5 6 7 8 9 10 11 12");
  const TaskSetting setting{.tokenizer = &kWords, .context_limit = 10, .bos = bos};
  List found;
  const std::string refusal = scratch.error_in([&] {
    const ConfiguredTask task = configure(
        fmt::format(R"({{"name": "perplexity", "path": "text.txt", {}}})", keys), scratch.path());
    for (const Sample& sample : all_samples(task, setting)) {
      found.push_back(kWords.decode(sample.context_tokens) + "| " +
                      kWords.decode(sample.continuation));
    }
  });
  return found.empty() ? List{refusal} : found;
}

TEST_CASE("perplexity cuts a text into whole windows, each with BOS if the model has one") {
  const std::string keys = R"("context_lengths": 3, "continuation": 2)";
  CHECK(windows(keys) == List{"1 2 3 | 4 5 ", "6 7 8 | 9 10 "});
  CHECK(windows(keys, 99) == List{"99 1 2 | 3 4 ", "99 5 6 | 7 8 ", "99 9 10 | 11 12 "});
  CHECK(windows(keys + R"(, "samples": 1)") == List{"1 2 3 | 4 5 "});
  CHECK(windows(R"("context_lengths": 1, "continuation": 11)") ==
        List{"1 | 2 3 4 5 6 7 8 9 10 11 12 "});
}

TEST_CASE("offset and stride give every context length the same continuations") {
  CHECK(windows(R"("context_lengths": [1, 3], "continuation": 3, "offset": 6, "stride": 2)") ==
        List{"6 | 7 8 9 ", "8 | 9 10 11 ", "4 5 6 | 7 8 9 ", "6 7 8 | 9 10 11 "});
}

TEST_CASE("windows that the text or the model cannot hold are refused") {
  CHECK(windows(R"("context_lengths": 3, "continuation": 2, "samples": 3)")[0] ==
        "perplexity: samples is 3, but text.txt holds only 2 at context length 3");
  CHECK(windows(R"("context_lengths": 3, "continuation": 10)")[0] ==
        "perplexity: text.txt has 12 tokens, but a window of context length 3 needs 13");
  CHECK(windows(R"("context_lengths": 3, "offset": 2)")[0] ==
        "perplexity: offset is 2, but context length 3 needs 3 tokens before it");
  CHECK(windows(R"("context_lengths": 11)")[0] ==
        "perplexity: context length 11 is beyond the model's limit of 10 tokens");
  CHECK(windows(R"("continuation": 1)")[0] ==
        "perplexity: continuation must be between 2 and 16777216, got 1");
  CHECK(windows(R"("text": "thoreau_walden")")[0] ==
        "perplexity: give either text or path, not both");
}

TEST_CASE("perplexity is that of all but the first token of the continuation") {
  const ConfiguredTask task = configure(R"({"name": "perplexity", "text": "mill_on_liberty",
      "context_lengths": 996, "continuation": 4})");
  const std::unique_ptr<Samples> samples = task->samples(kSetting);
  CHECK(samples->size() == 46);  // of 46,565 words
  CHECK(samples->key(45).id == "mill_on_liberty-996-45");
  // Three tokens with the probabilities 1/2, 1/4 and 1/8.
  CHECK(task->score(samples->at(0), {.negative_log_likelihood = std::log(64.0)}) ==
        doctest::Approx(4));
  CHECK_FALSE(task->traits().higher_is_better);
  CHECK_FALSE(task->traits().chat_template);
  CHECK_THROWS_AS(sample_to_row(samples->at(0)), InputError);
}

TEST_CASE("a task is found by its name, and its resolved config is valid anywhere") {
  CHECK(error_of([] { configure(R"({"name": "rular"})"); }) ==
        R"(unknown task "rular"; did you mean "ruler"?)");
  CHECK(error_of([] { configure(R"("ruler\u0000")"); }) ==
        R"(unknown task "ruler\u0000"; did you mean "ruler"?)");
  CHECK(error_of([] {
          configure(R"({"nam": 1})");
        }).starts_with("a task must be an object whose name"));
  CHECK(error_of([] { configure(R"({"name": "ruler", "sample": 1})"); }) ==
        R"(ruler: unknown key "sample"; did you mean "samples"?)");
  CHECK(error_of([] { configure(R"("jsonl")"); }).starts_with("jsonl: path is required."));

  const Scratch scratch;
  for (const ConfiguredTask& task :
       {configure(R"("ruler")"), configure(R"("longbench")"), configure(R"("needle")"),
        configure(R"("perplexity")"), jsonl_task(scratch, kRows)}) {
    const Json resolved = task.resolved();
    CHECK(dump_json(ConfiguredTask(resolved, "/elsewhere").resolved()) == dump_json(resolved));
  }
}

TEST_CASE("the schema has each task's name and parameters") {
  std::map<std::string, Json> forms;
  const Json schema = task_schema();
  for (const Json& form : schema["anyOf"]) {
    if (form.contains("properties")) forms[form["properties"]["name"]["const"]] = form;
  }
  CHECK(forms.size() == task_types().size());
  CHECK(dump_json(forms["jsonl"]["required"]) == R"(["path","name"])");
  CHECK(forms["ruler"]["properties"]["subtasks"]["anyOf"][0]["enum"].size() == 13);
}

}  // namespace
}  // namespace kvbench::tasks
