#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"

// Dialogues as chat APIs write them. Faults are InputErrors with a cause but no file.
namespace kvbench::tasks {

struct Transcript {
  struct Exchange {
    std::string question;
    std::optional<std::string> reply{};  // Only the last question may lack one.
  };

  std::optional<std::string> system;
  std::vector<Exchange> exchanges;
};

// Reads a list of objects with a role and a content. `column` names the list in messages.
Transcript read_messages(const Json& messages, const std::string& column);

// Reads a text, or joins a list of parts such as {"type": "text", "text": "Hello"}. The message of
// an InputError is meant to follow the field's name.
std::string content_text(const Json& content);

}  // namespace kvbench::tasks
