#include "tasks/messages.h"

#include <utility>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/table/row.h"
#include "base/utf8.h"

namespace kvbench::tasks {
namespace {

std::string role_of(const Row& message) {
  std::string role = to_lower(trim(message.text("role")));
  // OpenAI's newer name for the system role.
  if (role == "developer") return "system";
  if (role == "system" || role == "user" || role == "assistant") return role;
  throw InputError("role must be system, user or assistant, got {}", excerpt(role));
}

std::string content_of(const Row& message) {
  if (const Json* calls = message.find("tool_calls"); calls != nullptr && !calls->empty()) {
    throw InputError("kvbench cannot run a dialogue with tool_calls");
  }
  const Json* content = message.find("content");
  if (content == nullptr) throw InputError("the message has no content");
  try {
    return content_text(*content);
  } catch (const InputError& error) {
    throw InputError("content {}", error.what());
  }
}

void add_message(const Json& object, Transcript& transcript) {
  if (!object.is_object() || !Row(object, /*is_typed=*/true).has("role")) {
    throw InputError("must be an object with a role and a content, got {}", excerpt(object));
  }
  const Row message(object, /*is_typed=*/true);
  const std::string role = role_of(message);
  std::vector<Transcript::Exchange>& exchanges = transcript.exchanges;
  const bool awaits_reply = !exchanges.empty() && !exchanges.back().reply;
  const bool opens = role == "system" && exchanges.empty() && !transcript.system;
  if (const char* expected = awaits_reply ? "assistant" : "user"; !opens && role != expected) {
    throw InputError(
        "the roles are out of order: expected {}, got {}; one system message may come first, and "
        "then user and assistant take turns",
        expected, role);
  }
  std::string content = content_of(message);
  if (opens) {
    transcript.system = std::move(content);
  } else if (trim(content).empty()) {
    throw InputError("content must not be blank");
  } else if (awaits_reply) {
    exchanges.back().reply = std::move(content);
  } else {
    exchanges.push_back({std::move(content)});
  }
}

}  // namespace

std::string content_text(const Json& content) {
  if (!content.is_array()) return cell_text(content);
  std::string text;
  for (const Json& part : content) {
    const Json& piece = part.contains("text") ? part.at("text") : part;
    if (!piece.is_string()) throw InputError("may hold only text parts, got {}", excerpt(part));
    text += piece.get_ref<const std::string&>();
  }
  return text;
}

Transcript read_messages(const Json& messages, const std::string& column) {
  Transcript transcript;
  for (size_t index = 0; index < messages.size(); ++index) {
    at_place(fmt::format("{}[{}]", column, index),
             [&] { add_message(messages[index], transcript); });
  }
  if (transcript.exchanges.empty()) throw InputError("{} holds no message of the user", column);
  return transcript;
}

}  // namespace kvbench::tasks
