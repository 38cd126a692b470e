#include <doctest/doctest.h>

#include <algorithm>
#include <memory>

#include "base/json.h"
#include "base/utf8.h"
#include "support/model_files.h"
#include "support/scratch.h"
#include "text/chat.h"
#include "text/tokenizer_files.h"

namespace kvbench::text {
namespace {

const Json& dialogue_cases() {
  static const Json cases = Json::parse(read_bytes(test_model_file("dialogues.json")));
  return cases;
}

// A template of dialogue_cases.py, as the exporter described it.
struct Template {
  std::unique_ptr<Tokenizer> tokenizer;
  ChatFormat format;

  explicit Template(const Json& json)
      : tokenizer(parse_tokenizer_json(json.at("tokenizer").get<std::string>())),
        format(read_chat_format(json.at("framing"))) {}

  // The text of each turn's prompt, with a bar before each later one.
  [[nodiscard]] std::string spell(const Framing& framing, const std::vector<Question>& turns,
                                  const std::optional<std::string>& system = {}) const {
    std::string text;
    for (const Prompt& prompt : FramedContext(*tokenizer, framing, "C", system)
                                    .ask_in_turn(turns, {.as_rendered = true})) {
      if (prompt.context.empty()) text += " | ";
      for (const Token token : prompt.context) text += tokenizer->piece(token);
      for (const Token token : prompt.question) text += tokenizer->piece(token);
    }
    return text;
  }
};

Template other_template(const char* name) {
  return Template(dialogue_cases().at("others").at(name));
}

std::vector<Question> shared_turns(bool with_replies) {
  std::vector<Question> turns;
  for (const Json& turn : dialogue_cases().at("turns")) {
    turns.push_back({turn.at("question"), turn.at("answer_prefix")});
    if (with_replies) turns.back().reply = turn.at("reply").get<std::string>();
  }
  return turns;
}

void check_dialogue(const Template& chat, const Json& dialogue, Protocol protocol) {
  std::optional<std::string> system;
  if (!dialogue.at("system").is_null()) system = dialogue.at("system").get<std::string>();
  const FramedContext context(*chat.tokenizer, *chat.format.chat,
                              dialogue_cases().at("context").get<std::string>(), system);
  const PromptOptions options{.protocol = protocol, .as_rendered = true};
  const std::vector<Question> turns = shared_turns(true);
  const std::vector<Prompt> gold = context.ask_in_turn(turns, options);
  const std::vector<Prompt> own = context.ask_in_turn(shared_turns(false), options);
  Tokens ids = gold.front().context;
  for (size_t turn = 0; turn < turns.size(); ++turn) {
    CAPTURE(turn);
    const int64_t answer_start = std::ssize(ids);
    ids.insert(ids.end(), gold[turn].question.begin(), gold[turn].question.end());
    REQUIRE(Json(ids) == dialogue.at("ids").at(turn));
    if (turn == 0) continue;
    // Had the model given the gold reply itself, the rest of the rendering would have to follow.
    const auto answer_end = ids.end() - std::ssize(own[turn].question);
    CHECK(Tokens(answer_end, ids.end()) == own[turn].question);
    CHECK(trim(chat.tokenizer->decode(Tokens(ids.begin() + answer_start, answer_end))) ==
          trim(*turns[turn - 1].reply));
    CHECK(chat.tokenizer->is_special(gold[turn].question.at(gold[turn].closing - 1)));
    CHECK(std::ssize(gold[turn].question) - gold[turn].closing ==
          std::ssize(own[turn].question) - own[turn].closing);
  }
}

const std::vector<Question> kTwoTurns{{.text = "1", .answer_prefix = "", .reply = "A"}, {"2", ""}};

}  // namespace

TEST_CASE("each turn of a dialogue has the ids of the rendered template") {
  for (const auto& item : dialogue_cases().at("growing").items()) {
    const Template chat(item.value());
    for (const Json& dialogue : item.value().at("dialogues")) {
      for (const std::string& protocol : protocol_names()) {
        INFO(item.key(), ", ", protocol, ", system ", dialogue.at("system").dump());
        check_dialogue(chat, dialogue, parse_protocol(protocol));
      }
    }
  }
}

TEST_CASE("a template that cannot frame a system turn or a dialogue says why") {
  const auto refusal = [](const char* name, const std::optional<std::string>& system) {
    const Template chat = other_template(name);
    return error_of([&] { return chat.spell(*chat.format.chat, kTwoTurns, system); });
  };
  CHECK(refusal("refuses_system", "S") ==
        "there is a system turn, but the chat template fails on a system turn: No system role");
  CHECK(refusal("drops_system", "S").ends_with("drops, moves or rewrites a system turn"));
  CHECK(refusal("refuses_system", {}) == "no error");
  CHECK(refusal("numbers_turns", {}).ends_with("does not frame all turns of a dialogue alike"));
}

TEST_CASE("where a template rewrites earlier turns, they stay as the model saw them") {
  const Template moves = other_template("moves_system");
  CHECK(moves.spell(*moves.format.chat, kTwoTurns, "S") == "[S: C1] | [A][2]");

  const Template thinks = other_template("thinks");
  const auto dialogue = [](std::string_view opening, std::string_view reply) {
    return fmt::format(
        "<|im_start|>user\nC1<|im_end|>\n<|im_start|>assistant\n{0} | {1}<|im_end|>\n"
        "<|im_start|>user\n2<|im_end|>\n<|im_start|>assistant\n{0}",
        opening, reply);
  };
  CHECK(thinks.spell(*thinks.format.chat, kTwoTurns) == dialogue("<think>\n\n</think>\n\n", "A"));
  std::vector<Question> turns = kTwoTurns;
  for (const char* reply : {"A", "<think>\nHm.\n</think>\n\nA"}) {
    turns[0].reply = reply;
    CHECK(thinks.spell(*thinks.format.thinking, turns) == dialogue("<think>\n", "\n</think>\n\nA"));
  }
  turns[0].reply.reset();
  CHECK(thinks.spell(*thinks.format.thinking, turns) == dialogue("<think>\n", ""));
}

TEST_CASE("a model with channels answers in the final one, unless it may think") {
  const Template chat = other_template("channels");
  const std::string ask = "<|end|><|start|>assistant";
  const std::string answer = "<|channel|>final<|message|>";
  const std::string next = "A<|end|><|start|>user<|message|>2" + ask;
  const std::string first = "<|start|>user<|message|>C1" + ask;
  CHECK(chat.spell(*chat.format.chat, kTwoTurns) == "low" + first + answer + " | " + next + answer);
  CHECK(chat.spell(*chat.format.thinking, kTwoTurns) == "medium" + first + " | " + answer + next);
}

TEST_CASE("without a template blank lines divide the turns, and raw text gets nothing") {
  const Template any = other_template("thinks");
  CHECK(any.spell(any.format.plain, kTwoTurns, "S") == "S\n\nC1\n | A\n\n2\n");
  CHECK(any.spell(raw_framing(), kTwoTurns, "S") == "SC1 | A2");
}

}  // namespace kvbench::text
