#include <algorithm>
#include <map>
#include <set>

#include "support.h"
#include "tasks/ruler/generator.h"

namespace kvbench::tasks {
namespace {

using List = std::vector<std::string>;

ConfiguredTask ruler_task(std::string_view subtask, int64_t length, int64_t samples) {
  return configure(
      fmt::format(R"({{"name": "ruler", "subtasks": "{}", "context_lengths": {}, "samples": {}}})",
                  subtask, length, samples));
}

Sample first_sample(std::string_view subtask, int64_t length) {
  return all_samples(ruler_task(subtask, length, 1)).front();
}

int64_t occurrences(std::string_view text, std::string_view part) {
  int64_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

std::string between(const std::string& text, std::string_view before, std::string_view after) {
  const size_t start = text.find(before) + before.size();
  return text.substr(start, text.find(after, start) - start);
}

int64_t total_tokens(const Sample& sample) {
  return kSetting.framing_tokens + sample.max_new_tokens +
         std::ssize(kWords.encode(sample.context + " " + sample.question + sample.answer_prefix));
}

// How often each word occurs in the numbered list that ends a cwe context.
std::map<std::string, int> list_counts(const std::string& context) {
  const std::string list = context.substr(context.rfind("most often.\n") + 12);
  std::map<std::string, int> counts;
  size_t start = std::string("1. ").size();
  for (int next = 2; start != std::string::npos; ++next) {
    const std::string label = fmt::format(" {}. ", next);
    const size_t end = list.find(label, start);
    ++counts[std::string(trim(list.substr(start, end - start)))];
    start = end == std::string::npos ? end : end + label.size();
  }
  return counts;
}

TEST_CASE("every RULER sample fills its length and holds its answers") {
  const ConfiguredTask task =
      configure(R"({"name": "ruler", "context_lengths": [2048, 5000], "samples": 3})");
  const std::vector<Sample> samples = all_samples(task);
  REQUIRE(samples.size() == 13 * 2 * 3);
  std::set<std::string> ids;
  std::set<std::string> contexts;
  for (const Sample& sample : samples) {
    CAPTURE(sample.key.id);
    CHECK(ids.insert(sample.key.id).second);
    CHECK(contexts.insert(sample.context).second);
    // What is left is less than one unit of filler: a document, or a line at most.
    const bool is_qa = sample.key.subtask.starts_with("qa_");
    CHECK(total_tokens(sample) <= sample.key.context_length);
    CHECK(total_tokens(sample) > sample.key.context_length - (is_qa ? 400 : 20));
    for (const std::string& piece : sample.evidence) CHECK(occurrences(sample.context, piece) == 1);
    CHECK(task->score(sample, {ruler::join(sample.answers, ", ")}) == 100);
    CHECK(task->score(sample, {"?"}) == 0);
    if (sample.answers.front() != "yes") CHECK(task->score(sample, {sample.context}) == 100);
    CHECK(sample.question.ends_with(' '));
    CHECK_FALSE(sample.answer_prefix.starts_with(' '));
  }
}

TEST_CASE("a RULER sample depends on the seed, and not on order or on what else is asked") {
  const ConfiguredTask many =
      configure(R"({"name": "ruler", "context_lengths": [3000, 2048], "samples": 3})");
  const std::unique_ptr<Samples> samples = many->samples(kSetting);
  TaskSetting reseeded = kSetting;
  ++reseeded.seed;
  for (int64_t index = samples->size() - 2; index >= samples->size() / 2; index -= 3) {
    const Sample sample = samples->at(index);
    const ConfiguredTask few = ruler_task(sample.key.subtask, 2048, 2);
    CAPTURE(sample.key.id);
    CHECK(few->samples(kSetting)->at(1) == sample);
    CHECK(few->samples(reseeded)->at(1).context != sample.context);
    const Sample longer = samples->at(index - samples->size() / 2);
    CHECK(longer.answers == sample.answers);
    CHECK(longer.question == sample.question);
  }
}

TEST_CASE("a single needle is asked for in the singular, and split as kvpress does") {
  const Sample sample = first_sample("niah_single_1", 512);
  const std::string key = between(sample.question, "number for ", " mentioned");
  CHECK(sample.key.id == "niah_single_1-512-0");
  CHECK(sample.context.starts_with(
      "A special magic number is hidden within the following text. Make sure to memorize it. I "
      "will quiz you about the number afterwards.\n"));
  CHECK(sample.context.ends_with("Here we go. There and back again.\n"));
  CHECK(sample.question ==
        "What is the special magic number for " + key + " mentioned in the provided text? ");
  CHECK(sample.answer_prefix ==
        "The special magic number for " + key + " mentioned in the provided text is");
  CHECK(sample.answers[0].size() == 7);
  CHECK(sample.evidence ==
        List{"One of the special magic numbers for " + key + " is: " + sample.answers[0] + "."});
  CHECK(sample.max_new_tokens == 128);
}

TEST_CASE("needles come in their subtask's numbers and kinds") {
  const auto needles = [](const Sample& sample) {
    return occurrences(sample.context, "One of the special");
  };
  const Sample keys = first_sample("niah_multikey_1", 1024);
  CHECK(needles(keys) == 4);
  CHECK(keys.answers.size() == 1);

  const Sample values = first_sample("niah_multivalue", 1024);
  CHECK(values.answers.size() == 4);
  CHECK(occurrences(values.context, between(values.question, "numbers for ", " mentioned")) == 4);

  const Sample queries = first_sample("niah_multiquery", 1024);
  List asked;
  for (const std::string& needle : queries.evidence)
    asked.push_back(between(needle, " for ", " is:"));
  CHECK(queries.question ==
        fmt::format("What are all the special magic numbers for {}, {}, {}, and {} mentioned in "
                    "the provided text? ",
                    asked.at(0), asked.at(1), asked.at(2), asked.at(3)));

  const Sample decoys = first_sample("niah_multikey_3", 1024);
  CHECK(needles(decoys) == occurrences(decoys.context, "\n") - 1);
  CHECK(occurrences(decoys.context, between(decoys.question, "uuid for ", " ")) == 1);
  std::string shape = decoys.answers[0];
  CHECK(shape[14] == '4');
  CHECK(occurrences("89ab", shape.substr(19, 1)) == 1);
  std::ranges::replace_if(
      shape, [](char digit) { return occurrences("0123456789abcdef", {&digit, 1}) == 1; }, 'x');
  CHECK(shape == "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
}

TEST_CASE("needles lie between the essay's sentences, at all depths") {
  std::set<int> quarters;
  for (const Sample& sample : all_samples(ruler_task("niah_single_2", 1024, 30))) {
    const size_t at = sample.context.find(sample.evidence[0]);
    const double depth = sample.metrics.at("depth");
    CHECK(std::abs(depth - 100.0 * at / sample.context.size()) < 5);
    if (depth < 100) CHECK(occurrences(".?!\"'\n", sample.context.substr(at - 2, 1)) == 1);
    CHECK(occurrences(sample.context, "There is one mind common to all individual men.") == 1);
    quarters.insert(static_cast<int>(depth / 25.1));
  }
  CHECK(quarters.size() == 4);
}

TEST_CASE("vt hands a value down a chain, after a worked example") {
  const Sample sample = first_sample("vt", 1024);
  const List& names = sample.answers;
  REQUIRE(names.size() == 5);
  const std::string value = between(sample.question, "the value ", " ");
  size_t at = sample.context.find(fmt::format("\nVAR {} = {}\n", names[0], value));
  for (size_t hop = 1; hop < names.size(); ++hop) {
    at = sample.context.find(fmt::format("\nVAR {} = VAR {} \n", names[hop], names[hop - 1]), at);
  }
  CHECK(at != std::string::npos);
  CHECK(sample.answer_prefix ==
        "Answer: According to the chain(s) of variable assignment in the text above, 5 variables "
        "are assigned the value " +
            value + ", they are: ");

  const std::string solution = between(sample.context, "they are:  ", "\n\nMemorize");
  CHECK(solution.size() == 5 * 3 + 4);
  for (const std::string_view name : split_words(solution)) {
    CHECK(occurrences(sample.context, fmt::format("\nVAR {} = ", name)) == 1);
  }
  const size_t example =
      split_words(sample.context.substr(0, sample.context.find(solution))).size();
  CHECK(example <= 500);
  CHECK(example > 480);
}

TEST_CASE("cwe repeats its answers 30 times and the rest 3, or 6 and 1 in a short prompt") {
  CHECK(ruler::word_lists().all.size() == 8169);
  // The last length needs more words than the lists have.
  for (const auto& [length, common, other] :
       {std::tuple{4095, 6, 1}, {4096, 30, 3}, {52000, 30, 3}}) {
    const Sample sample = first_sample("cwe", length);
    CHECK(total_tokens(sample) > 0.99 * length);
    std::map<std::string, int> counts = list_counts(sample.context);
    CHECK(sample.answers.size() == 10);
    for (const std::string& word : sample.answers) CHECK(counts.extract(word).mapped() == common);
    CHECK(std::ranges::all_of(counts, [&](const auto& entry) { return entry.second == other; }));
    CHECK(occurrences(sample.context, "in the list are: 1. ") == 1);
  }
}

TEST_CASE("fwe follows Zipf's law, and its answers always stand out") {
  const ruler::Recipe& recipe = *std::ranges::find(ruler::recipes(), "fwe", &ruler::Recipe::name);
  const auto generator = ruler::make_fwe({recipe, kWords, 4096, 0});
  const auto ranked_counts = [&](int64_t filler) {
    const ruler::Prompt prompt = generator->generate(0, filler, Random(filler));
    const std::string text = between(prompt.text, "coded words. ", "\n");
    std::vector<int64_t> counts{occurrences(text, "...")};
    for (const std::string& word : prompt.answers) counts.push_back(occurrences(text, word));
    std::map<std::string_view, int64_t> others;
    counts.push_back(0);
    for (const std::string_view word : split_words(text)) {
      if (word == "..." || std::ranges::count(prompt.answers, word) > 0) continue;
      counts.back() = std::max(counts.back(), ++others[word]);
    }
    return counts;
  };
  CHECK(ranked_counts(1000) == std::vector<int64_t>{607, 151, 67, 37, 24});
  for (int64_t filler = generator->least_filler(0); filler < 200; ++filler) {
    const std::vector<int64_t> counts = ranked_counts(filler);
    CHECK(counts[3] > counts[4]);
  }
}

TEST_CASE("qa asks the data set's questions in order") {
  const Sample squad = first_sample("qa_1", 2048);
  CHECK(squad.question ==
        "Answer the question based on the given documents. Only give me the answer and do not "
        "output any other words.\n\nQuestion: In what country is Normandy located? ");
  CHECK(squad.answer_prefix == "Answer:");
  CHECK(squad.answers == List(4, "France"));
  CHECK(squad.evidence.at(0).starts_with("The Normans (Norman: Nourmands;"));
  CHECK(squad.evidence.at(0).ends_with("Normandy, a region in France."));
  CHECK(occurrences(squad.context, "given documents.\n\nDocument 1:\n") == 1);

  const Sample hotpot = first_sample("qa_2", 2048);
  CHECK(hotpot.question.ends_with("Were Scott Derrickson and Ed Wood of the same nationality? "));
  CHECK(hotpot.evidence.size() == 2);
  CHECK(occurrences(hotpot.context, ":\nEd Wood (film)\nEd Wood is a 1994 ") == 1);

  const ConfiguredTask all = configure(R"({"name": "ruler", "subtasks": ["qa_1", "qa_2"]})");
  CHECK(all->samples(kSetting)->size() == 500 + 103);
}

TEST_CASE("too short a length is refused with the least that fits every sample") {
  for (const ruler::Recipe& recipe : ruler::recipes()) {
    const auto refusal = [&](int64_t length) {
      return error_of([&] { (void)ruler_task(recipe.name, length, 6)->samples(kSetting); });
    };
    const std::string start =
        "ruler: context length 10 is too short for the prompt and its answer: " + recipe.name +
        " needs at least ";
    const std::string message = refusal(10);
    REQUIRE(message.starts_with(start));
    const int64_t least = std::stoll(message.substr(start.size()));
    CHECK(refusal(least - 1).ends_with(fmt::format("at least {}", least)));
    for (const Sample& sample : all_samples(ruler_task(recipe.name, least, 6))) {
      CHECK(total_tokens(sample) <= least);
    }
  }
}

TEST_CASE("other impossible RULER settings are refused before any sample is made") {
  const auto refusal = [](std::string_view keys) {
    return error_of([&] { configure(fmt::format(R"({{"name": "ruler", {}}})", keys)); });
  };
  CHECK(refusal(R"("samples": 104)") == "ruler: samples is 104, but qa_2 holds only 103 questions");
  CHECK(refusal(R"("subtasks": "qa_1", "samples": 2911)") ==
        "ruler: samples is 2911, but qa_1 holds only 2910 questions");
  CHECK(refusal(R"("subtasks": ["niah_single1"])").ends_with(R"(did you mean "niah_single_1"?)"));
  CHECK(refusal(R"("subtasks": [])") == "ruler: subtasks must not be empty");
  CHECK(refusal(R"("context_lengths": [512, 512])") == "ruler: context_lengths lists 512 twice");
  CHECK(refusal(R"("stop": [""])") == "ruler: stop must not hold an empty text");
  CHECK(refusal(R"("max_new_tokens": 0)") ==
        "ruler: max_new_tokens must be between 1 and 16777216, got 0");

  TaskSetting limited = kSetting;
  limited.context_limit = 1024;
  CHECK(ruler_task("vt", 1024, 1)->samples(limited)->size() == 1);
  CHECK(error_of([&] { (void)ruler_task("vt", 1025, 1)->samples(limited); }) ==
        "ruler: context length 1025 is beyond the model's limit of 1024 tokens");
}

TEST_CASE("answer options reach the sample, and the length makes room for them") {
  const ConfiguredTask task = configure(R"({"name": "ruler", "subtasks": "niah_single_2",
      "context_lengths": 500, "samples": 1, "max_new_tokens": 8, "stop": "\n", "ignore_eos": true,
      "variant": "official"})");
  const Sample sample = all_samples(task).front();
  CHECK(sample.max_new_tokens == 8);
  CHECK(sample.stop == List{"\n"});
  CHECK(sample.ignore_eos);
  CHECK(total_tokens(sample) == 500);
  const std::string broken = std::string(sample.answers[0]).insert(3, "\n");
  CHECK(task->score(sample, {broken}) == 0);
  CHECK(configure(R"("ruler")")->score(sample, {broken}) == 100);
}

TEST_CASE("the filler is fitted also when tokens are far from linear in it") {
  CHECK(ruler::fit_filler(1, 100, [](int64_t filler) { return filler * filler; }) == 10);
  CHECK(ruler::fit_filler(1, 100, [](int64_t filler) { return filler < 777 ? 5 : 900'000; }) ==
        776);
  CHECK(ruler::fit_filler(5, 100, [](int64_t filler) { return 200 + filler; }) == 5);
}

}  // namespace
}  // namespace kvbench::tasks
