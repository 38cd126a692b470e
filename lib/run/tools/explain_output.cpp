#include <fmt/ranges.h>

#include <string_view>

#include "base/json.h"
#include "results/format/escape.h"
#include "run/tools/explain.h"

namespace kvbench::run {
namespace {

bool continues_character(std::string_view piece) {
  return !piece.empty() && (static_cast<unsigned char>(piece.front()) & 0xc0U) == 0x80U;
}

std::string marked_context(const Explanation& explanation) {
  std::string text;
  bool inside = false;
  for (size_t position = 0; position < explanation.pieces.size(); ++position) {
    const std::string& piece = explanation.pieces[position];
    const bool dropped = explanation.kept_share[position] < 0.5;
    if (dropped != inside && !continues_character(piece)) {
      text += dropped ? "[-" : "-]";
      inside = dropped;
    }
    text += piece;
  }
  return inside ? text + "-]" : text;
}

std::string answer_line(std::string_view name, const ScoredAnswer& answer) {
  return fmt::format("{:<18} {:>7.1f}  {}\n", name, answer.score, results::printable(answer.text));
}

Json answer_json(const ScoredAnswer& answer) {
  return {{"text", answer.text}, {"score", answer.score}};
}

}  // namespace

std::string to_text(const Explanation& explanation) {
  std::string text = "Context, with [-what most heads dropped-]:\n";
  text += results::printable_lines(marked_context(explanation));
  if (!text.ends_with('\n')) text += '\n';
  if (!explanation.answers.empty()) {
    text +=
        fmt::format("\nQuestion: {}\nExpected: {}\n", results::printable(explanation.question),
                    results::printable(fmt::format("{}", fmt::join(explanation.answers, ", "))));
  }
  if (!explanation.evidence_kept.empty()) {
    text += fmt::format("\nShare of the evidence ({} tokens) kept, by pressed layer:\n{:.2f}\n",
                        explanation.evidence.size(), fmt::join(explanation.evidence_kept, " "));
  }
  text += fmt::format("\n{:<18} {:>7}  answer\n", "cache", "score");
  text += answer_line("uncompressed", explanation.uncompressed);
  text += answer_line("pressed", explanation.pressed);
  if (explanation.restored) text += answer_line("evidence put back", *explanation.restored);
  return text;
}

Json to_json(const Explanation& explanation) {
  Json turns = Json::array();
  for (const ExplainedTurn& turn : explanation.turns) {
    turns.push_back({{"question_ids", turn.prompt},
                     {"token_ids", turn.answer},
                     {"first_logits", turn.first_logits}});
  }
  return {{"question", explanation.question},
          {"answers", explanation.answers},
          {"uncompressed", answer_json(explanation.uncompressed)},
          {"pressed", answer_json(explanation.pressed)},
          {"restored", explanation.restored ? answer_json(*explanation.restored) : Json()},
          {"evidence", explanation.evidence},
          {"layers", explanation.layers},
          {"evidence_kept", explanation.evidence_kept},
          {"tokens", explanation.pieces},
          {"kept_share", explanation.kept_share},
          {"context_ids", explanation.context},
          {"turns", turns},
          {"warnings", explanation.warnings}};
}

}  // namespace kvbench::run
