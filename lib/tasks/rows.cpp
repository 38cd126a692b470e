#include "tasks/rows.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <optional>
#include <utility>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/messages.h"
#include "tasks/options.h"
#include "tasks/turns.h"

namespace kvbench::tasks {
namespace {

constexpr int64_t kDefaultNewTokens = 64;
constexpr size_t kMostTurns = 1000;

// In a dialogue, these columns belong to the row, and a turn cannot have them.
constexpr std::array<std::string_view, 6> kRowColumns{"context",        "task",   "sample_id",
                                                      "context_length", "system", "protected"};
// These belong to a turn. The remaining ones may stand in the row as defaults for its turns.
constexpr std::array<std::string_view, 3> kTurnColumns{"question", "answer", "evidence"};

bool is_among(const auto& names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

// Whether a piece occurs in the text that is compressed.
bool is_in_context(const Sample& sample, const std::string& piece) {
  return contains(sample.context, piece) || (sample.system && contains(*sample.system, piece));
}

void check_pieces(const Sample& sample, std::string_view column,
                  const std::vector<std::string>& pieces) {
  for (const std::string& piece : pieces) {
    if (is_in_context(sample, piece)) continue;
    throw InputError("{} {} is not in the context", column, excerpt(piece));
  }
}

// What follows the answer prefix when the assistant gives this answer.
std::string reply_after(std::string_view prefix, std::string_view answer) {
  if (prefix.empty() || skip(answer, prefix)) return std::string(answer);
  const auto last = static_cast<unsigned char>(prefix.back());
  const bool needs_space = (std::isalnum(last) != 0 || last == ':') && !answer.starts_with(' ');
  return (needs_space ? " " : "") + std::string(answer);
}

class SampleReader {
 public:
  SampleReader(const Row& row, const RowOptions& options) : row_(&row), options_(&options) {}

  [[nodiscard]] Sample read() const {
    Sample sample = is_dialogue() ? read_dialogue() : read_question();
    if (sample.context.empty() && sample.question.empty()) {
      throw InputError("context and question must not both be empty");
    }
    check_pieces(sample, "protected", sample.protected_pieces);
    return sample;
  }

 private:
  [[nodiscard]] std::string column(const std::string& name) const {
    return options_->renamed.contains(name) ? options_->renamed.at(name) : name;
  }

  [[nodiscard]] bool has(const std::string& name) const {
    return !is_taken(options_->renamed, name) && row_->has(column(name));
  }

  // A row with a question of its own is no dialogue, whatever its other columns are called.
  [[nodiscard]] bool is_dialogue() const {
    if (options_->renamed.contains("turns") || options_->renamed.contains("messages")) return true;
    return !has("question") && (has("turns") || has("messages"));
  }

  // `first` holds the context. It may be the turn itself.
  void complete(const Sample& first, Sample& turn, bool has_evidence) const {
    if (options_->trims_answers) {
      for (std::string& answer : turn.answers) answer = std::string(trim(answer));
    }
    AnswerOptions{.stop = turn.stop}.check();
    check_pieces(first, "evidence", turn.evidence);
    if (has_evidence) return;
    std::ranges::copy_if(turn.answers, std::back_inserter(turn.evidence),
                         [&](const std::string& answer) { return is_in_context(first, answer); });
  }

  [[nodiscard]] Sample read_question() const {
    Sample sample{.max_new_tokens = kDefaultNewTokens};
    read_columns(*row_, options_->renamed, sample, [](std::string_view /*name*/) { return true; });
    if (sample.answers.empty()) throw InputError("answer must not be an empty list");
    complete(sample, sample, has("evidence"));
    return sample;
  }

  [[nodiscard]] Json list_in(const std::string& name) const {
    Json list = row_->value(column(name));
    if (list.is_array() && !list.empty()) return list;
    throw InputError("{} must be a list of objects, got {}", column(name), excerpt(list));
  }

  // Returns the messages as turns, under the names that the file has for a turn's columns.
  Json turns_of_messages(Sample& opening) const {
    Transcript transcript = read_messages(list_in("messages"), column("messages"));
    if (opening.system && transcript.system && opening.system != transcript.system) {
      throw InputError("the row has both a system message and another text in its column system");
    }
    if (transcript.system) opening.system = transcript.system;
    // Otherwise a press would have nothing to compress but the system turn.
    if (!has("context")) opening.context.swap(transcript.exchanges.front().question);
    Json turns = Json::array();
    for (const auto& [question, reply] : transcript.exchanges) {
      Json& turn = turns.emplace_back(Json{{column("question"), question}});
      if (reply) {
        turn[column("answer")] = *reply;
      } else if (has("answer")) {
        turn[column("answer")] = answers_in(*row_, column("answer"), opening.context);
      }
    }
    return turns;
  }

  [[nodiscard]] Sample read_turn(const Json& object, const Sample& opening, Sample turn) const {
    if (!object.is_object()) {
      throw InputError("must be an object with a question and an answer, got {}", excerpt(object));
    }
    const Row cells(object, /*is_typed=*/true);
    const bool has_answer = cells.has(column("answer"));
    const bool has_evidence = cells.has(column("evidence"));
    ColumnMap renamed = options_->renamed;
    std::erase_if(renamed, [](const auto& pair) { return !is_among(kTurnColumns, pair.first); });
    read_columns(cells, renamed, turn, [&](std::string_view name) {
      if (name == "evidence") return has_evidence;
      return name == "answer" ? has_answer : !is_among(kRowColumns, name);
    });
    if (has_answer && turn.answers.empty()) throw InputError("answer must not be an empty list");
    if (cells.has("reply")) {
      turn.gold_reply = cells.text("reply");
    } else if (has_answer) {
      turn.gold_reply = reply_after(turn.answer_prefix, turn.answers.front());
    }
    complete(opening, turn, has_evidence);
    if (options_->unused != nullptr) options_->unused->add(cells);
    return turn;
  }

  [[nodiscard]] Sample read_dialogue() const {
    const bool has_messages = has("messages");
    if (has_messages && has("turns")) {
      throw InputError("a row must not have both turns and messages");
    }
    const bool is_chat = has_messages || options_->renamed.contains("messages");
    Sample opening;
    read_columns(*row_, options_->renamed, opening, [&](std::string_view name) {
      if (name == "context" && is_chat && !options_->renamed.contains("context")) {
        return row_->has("context");
      }
      return is_among(kRowColumns, name);
    });
    Sample defaults{.key = opening.key, .max_new_tokens = kDefaultNewTokens};
    read_columns(*row_, options_->renamed, defaults, [](std::string_view name) {
      return !is_among(kRowColumns, name) && !is_among(kTurnColumns, name);
    });
    const Json objects = is_chat ? turns_of_messages(opening) : list_in("turns");
    if (objects.size() > kMostTurns) {
      throw InputError("the dialogue has {} turns, and the limit is {}", objects.size(),
                       kMostTurns);
    }
    std::vector<Sample> turns;
    for (const Json& object : objects) {
      at_place(is_chat ? column("messages") : fmt::format("{}[{}]", column("turns"), turns.size()),
               [&] {
                 turns.push_back(read_turn(object, opening, defaults));
                 if (turns.size() > 1 && trim(turns.back().question).empty()) {
                   throw InputError("question must not be blank");
                 }
               });
    }
    if (std::ranges::all_of(turns, [](const Sample& turn) { return turn.answers.empty(); })) {
      throw InputError("no turn has an answer, so there is nothing to score");
    }
    Sample sample = dialogue_of(std::move(turns));
    sample.context = std::move(opening.context);
    sample.system = std::move(opening.system);
    sample.protected_pieces = std::move(opening.protected_pieces);
    return sample;
  }

  const Row* row_;
  const RowOptions* options_;
};

Json turn_to_object(const Sample& turn) {
  Json object = cells_of(turn);
  for (const std::string_view name : kRowColumns) object.erase(std::string(name));
  if (turn.answers.empty()) object.erase("answer");
  if (turn.gold_reply) object["reply"] = *turn.gold_reply;
  return object;
}

}  // namespace

Sample row_to_sample(const Row& row, const RowOptions& options) {
  return SampleReader(row, options).read();
}

Json sample_to_row(const Sample& sample) {
  if (!sample.continuation.empty()) {
    throw InputError("{} is a window of tokens with no question, so it has no row", sample.key.id);
  }
  Json row = cells_of(sample);
  if (!sample.system) row.erase("system");
  if (sample.protected_pieces.empty()) row.erase("protected");
  if (sample.later_turns.empty()) return row;
  Json dialogue = Json::object();
  for (const auto& [name, value] : row.items()) {
    if (is_among(kRowColumns, name)) dialogue[name] = std::move(value);
  }
  dialogue["turns"].push_back(turn_to_object(sample));
  for (const Sample& turn : sample.later_turns) dialogue["turns"].push_back(turn_to_object(turn));
  return dialogue;
}

}  // namespace kvbench::tasks
