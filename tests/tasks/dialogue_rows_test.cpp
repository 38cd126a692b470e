#include <set>

#include "base/scan.h"
#include "support.h"
#include "tasks/rows.h"

namespace kvbench::tasks {
namespace {

using List = std::vector<std::string>;

struct RowFile : Scratch {
  ConfiguredTask task(std::string_view text, std::string_view keys = "",
                      const char* name = "d.jsonl") const {
    write(name, text);
    return configure(fmt::format(R"({{"name": "jsonl", "path": "{}"{}}})", name, keys), path());
  }
  Sample first(std::string_view text, std::string_view keys = "",
               const char* name = "d.jsonl") const {
    return all_samples(task(text, keys, name)).at(0);
  }
};

TEST_CASE("a row's turns become a dialogue, with the row's columns as their defaults") {
  const RowFile file;
  const std::string row =
      R"({"context": "Al is 7. ", "system": "Bo is 9.", "protected": "Al", "max_new_tokens": 5, )"
      R"("turns": [{"question": "Al?", "answer": 7, "answer_prefix": "He is"}, )"
      R"({"question": "Thanks", "note": 1}, )"
      R"({"question": "Bo?", "answer": ["9", "nine"], "max_new_tokens": 2, "reply": "Nine."}]})";
  const Sample sample = file.first(row);
  CHECK(sample.context == "Al is 7. ");
  CHECK(sample.system == "Bo is 9.");
  CHECK(sample.protected_pieces == List{"Al"});
  CHECK(sample.question == "Al?");
  CHECK(sample.gold_reply == " 7");
  CHECK(sample.max_new_tokens == 5);
  REQUIRE(sample.later_turns.size() == 2);
  CHECK(sample.later_turns[0].answers.empty());
  CHECK_FALSE(sample.later_turns[0].gold_reply);
  CHECK(sample.later_turns[1] == Sample{.key = sample.key,
                                        .question = "Bo?",
                                        .answers = {"9", "nine"},
                                        .evidence = {"9"},
                                        .max_new_tokens = 2,
                                        .gold_reply = "Nine."});
  CHECK(file.first(row, R"(, "max_new_tokens": 3)").later_turns[1].max_new_tokens == 3);
  CHECK(file.task(row)->samples(kSetting)->warnings() ==
        List{R"(the task's data: nothing reads the column "note")"});
  CHECK(file.first(dump_json(sample_to_row(sample))) == sample);
}

TEST_CASE("messages read like the same turns, in JSON or CSV and under other names") {
  const RowFile file;
  const Sample turns = file.first(
      R"({"system": "Be kind.", "context": "Al is 7. Al?", )"
      R"("turns": [{"question": "", "answer": "7"}, {"question": "Bo?", "answer": "9"}]})");
  const Sample messages = file.first(
      R"({"answer": 9, "messages": [{"role": "developer", "content": "Be kind."}, )"
      R"({"role": "User", "content": [{"type": "text", "text": "Al is 7. "}, {"text": "Al?"}]}, )"
      R"({"role": "assistant", "content": "7", "tool_calls": null}, {"role": "user", "content": "Bo?"}]})");
  CHECK(messages == turns);
  CHECK(file.first("system,context,Chat\nBe kind.,Al is 7. Al?,\"[{'q': '', 'answer': 7}, "
                   "{'q': 'Bo?', 'answer': '9'}]\"\n",
                   R"(, "columns": {"turns": "Chat", "question": "q"})", "d.csv") == turns);

  const Sample single =
      file.first(R"({"context": "c", "messages": [{"role": "user", "content": "q"}, )"
                 R"({"role": "assistant", "content": "a"}]})");
  CHECK(single == file.first(R"({"context": "c", "question": "q", "answer": "a", "turns": 3})"));
}

TEST_CASE("rows share a prefill only if their system turns and protected pieces agree") {
  std::string rows;
  for (const char* more :
       {"", R"(, "system": "s")", R"(, "protected": "c")", R"(, "system": null)"}) {
    rows += fmt::format("{{\"context\": \"c\", \"question\": \"q\", \"answer\": \"a\"{}}}\n", more);
  }
  const RowFile file;
  const std::vector<Sample> samples = all_samples(file.task(rows));
  CHECK(samples[1].key.id == "d-3");
  std::set<std::string> contexts;
  for (const Sample& sample : samples) contexts.insert(sample.key.context_id);
  CHECK(contexts.size() == 3);
}

TEST_CASE("a bad dialogue is refused with its file, row and cause") {
  const RowFile file;
  const auto refusal = [&](std::string_view cells) {
    const std::string text = file.error_in([&] { file.first(fmt::format("\n{{{}}}", cells)); });
    CHECK(text.starts_with("jsonl: d.jsonl:2: "));
    return text;
  };
  const auto of_roles = [&](const List& roles) {
    Json messages = Json::array();
    for (const std::string& role : roles) messages.push_back({{"role", role}, {"content", "x"}});
    return refusal(R"("messages": )" + dump_json(messages));
  };
  CHECK(contains(of_roles({"user", "user"}),
                 "messages[1]: the roles are out of order: expected assistant, got user"));
  CHECK(contains(of_roles({"system", "assistant"}), "expected user, got assistant"));
  CHECK(contains(of_roles({"user", "assistant", "system"}), "messages[2]: the roles are out of"));
  CHECK(contains(of_roles({"user", "tool"}), R"(must be system, user or assistant, got "tool")"));
  CHECK(contains(of_roles({"system"}), "messages holds no message of the user"));
  CHECK(contains(of_roles({"user"}), "no turn has an answer"));
  const std::vector<std::pair<const char*, const char*>> faults{
      {R"("messages": [])", "messages must be a list of objects, got []"},
      {R"("messages": ["Hi"])", "messages[0]: must be an object with a role"},
      {R"("messages": [{"role": "user"}])", "messages[0]: the message has no content"},
      {R"("messages": [{"role": "user", "content": [{"type": "image"}]}])", "only text parts"},
      {R"("system": "a", "messages": [{"role": "system", "content": "b"}, {"role": "user", "content": "q"}])",
       "both a system message and"},
      {R"("messages": [1], "turns": [1])", "must not have both turns and messages"},
      {R"("turns": [{"question": "q", "answer": "a"}])", "there is no column context"},
      {R"("context": "c", "turns": [{"answer": "a"}])", "turns[0]: there is no column question"},
      {R"("context": "c", "turns": [{"question": "q", "answer": "a"}, {"question": " "}])",
       "turns[1]: question must not be blank"},
      {R"("context": "c", "turns": [{"question": "q", "answer": "a", "evidence": "z"}])",
       R"(turns[0]: evidence "z" is not in the context)"},
      {R"("context": "c", "question": "q", "answer": "a", "protected": ["z"])",
       R"(protected "z" is not in the context)"}};
  for (const auto& [cells, cause] : faults) {
    const std::string message = refusal(cells);
    CHECK_MESSAGE(contains(message, cause), message);
  }
}

TEST_CASE("chat asks for two facts of the system turn and three of the context") {
  const ConfiguredTask task =
      configure(R"({"name": "chat", "context_lengths": [400, 2000], "samples": 20})");
  const std::vector<Sample> samples = all_samples(task);
  REQUIRE(samples.size() == 40);
  std::set<size_t> turns_on_system;
  for (const Sample& sample : samples) {
    std::vector<Sample> turns = sample.later_turns;
    turns.insert(turns.begin(), sample);
    REQUIRE(turns.size() == 5);
    std::string all = *sample.system + ' ' + sample.context;
    int64_t in_system = 0;
    for (size_t index = 0; index < turns.size(); ++index) {
      const Sample& turn = turns[index];
      const bool is_in_system = contains(*sample.system, turn.evidence.at(0));
      CHECK(contains(sample.context, turn.evidence[0]) != is_in_system);
      CHECK(turn.answer_prefix + *turn.gold_reply == turn.evidence[0]);
      CHECK(turn.key == sample.key);
      CHECK(task->further_scores(turn, {*turn.gold_reply}) ==
            FurtherScores{{is_in_system ? "score_system" : "score_context", 100}});
      CHECK(task->score(turn, {*turns[(index + 1) % 5].gold_reply}) == 0);
      in_system += is_in_system ? 1 : 0;
      if (is_in_system) turns_on_system.insert(index);
      all += ' ' + turn.question + ' ' + turn.answer_prefix;
    }
    CHECK(in_system == 2);
    // The chat template has 30 tokens, and each turn 16 more and an answer of 12.
    const int64_t total = std::ssize(kWords.encode(all)) + 30 + (5 * (16 + 12));
    CHECK(total <= sample.key.context_length);
    CHECK(total >= sample.key.context_length - 4);
  }
  CHECK(turns_on_system.size() == 5);
  CHECK(samples[3].evidence == samples[23].evidence);
  CHECK(all_samples(configure(R"({"name": "chat", "context_lengths": 400, "samples": 2})"))[1] ==
        samples[1]);
  CHECK(error_of([] {
          all_samples(configure(R"({"name": "chat", "context_lengths": 99})"));
        }).starts_with("chat: context length 99 is too short: it needs at least"));
}

}  // namespace
}  // namespace kvbench::tasks
