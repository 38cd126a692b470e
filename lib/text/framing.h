#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

// The text that a chat template puts around turns. docs/bundles.md describes each field.
namespace kvbench::text {

struct SystemFraming {
  std::string head{};
  std::string tail{};      // ends the system turn and opens the first user turn
  std::string if_empty{};  // replaces both if the system turn has no text
  bool trims = false;
  bool trims_end = false;
  bool trims_user = false;  // replaces Framing::trims for the first user turn
};

// The text around an assistant's turn that another user turn follows.
struct ReplyFraming {
  std::string opening{};  // comes after Framing::tail
  std::string closing{};  // ends the reply and opens the next user turn
  bool trims = false;
  bool trims_end = false;
  bool drops_trace = false;  // the template leaves out the reply's thinking trace
};

// The text around one user turn, and around the other turns if the template can frame them.
struct Framing {
  std::string head;
  std::string tail;        // ends the turn and opens the answer
  bool trims = false;      // the template drops the whitespace that starts a turn
  bool trims_end = false;  // the template drops the whitespace that ends a turn
  std::optional<SystemFraming> system{};
  std::optional<ReplyFraming> reply{};
  // These say why `system` or `reply` is absent.
  std::string why_no_system{};
  std::string why_no_reply{};
};

// A model's framings, rendered when it was exported.
struct ChatFormat {
  Framing plain;                // the BOS text, and a newline
  std::optional<Framing> chat;  // absent if the model has no chat template
  std::optional<Framing> thinking;

  // A model without a template always gets the plain framing.
  [[nodiscard]] const Framing& select(bool chat_template, bool with_thinking) const;
};

// Reads a bundle's framing.json. Throws Json::exception.
ChatFormat read_chat_format(const Json& json);

// The framing that adds nothing to any turn.
Framing raw_framing();

// Moves a system turn into the framing's head. Throws InputError if the template refuses one.
Framing with_system_turn(Framing framing, std::string_view system);

// Removes whitespace from the ends that are named.
std::string_view trim_ends(std::string_view text, bool start, bool end);

}  // namespace kvbench::text
