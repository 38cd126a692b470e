#include "text/framing.h"

#include "base/errors.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/spelling.h"

namespace kvbench::text {
namespace {

SystemFraming read_system_framing(const Json& json) {
  return {.head = json.at("head").get<std::string>(),
          .tail = json.at("tail").get<std::string>(),
          .if_empty = json.at("if_empty").get<std::string>(),
          .trims = json.at("trims").get<bool>(),
          .trims_end = json.at("trims_end").get<bool>(),
          .trims_user = json.at("trims_user").get<bool>()};
}

ReplyFraming read_reply_framing(const Json& json) {
  return {.opening = json.at("opening").get<std::string>(),
          .closing = json.at("closing").get<std::string>(),
          .trims = json.at("trims").get<bool>(),
          .trims_end = json.at("trims_end").get<bool>(),
          .drops_trace = json.at("drops_trace").get<bool>()};
}

Framing read_chat_framing(const Json& json) {
  const bool trims = json.at("trims").get<bool>();
  Framing framing{.head = json.at("head").get<std::string>(),
                  .tail = json.at("tail").get<std::string>(),
                  .trims = trims,
                  .trims_end = json.value("trims_end", trims)};
  const Json first_format =
      "the bundle has format 1, which frames only one user turn; export the model again";
  if (const Json system = json.value("system", first_format); system.is_string()) {
    system.get_to(framing.why_no_system);
  } else {
    framing.system = read_system_framing(system);
  }
  if (const Json reply = json.value("reply", first_format); reply.is_string()) {
    reply.get_to(framing.why_no_reply);
  } else {
    framing.reply = read_reply_framing(reply);
  }
  return framing;
}

// Without a template, a blank line follows a system turn and a reply.
Framing read_plain_framing(const Json& json) {
  const auto bos = json.at("head").get<std::string>();
  return {.head = bos,
          .tail = json.at("tail").get<std::string>(),
          .system = SystemFraming{.head = bos, .tail = "\n\n", .if_empty = bos},
          .reply = ReplyFraming{.closing = "\n\n"}};
}

}  // namespace

const Framing& ChatFormat::select(bool chat_template, bool with_thinking) const {
  if (!chat_template || !chat) return plain;
  return with_thinking && thinking ? *thinking : *chat;
}

ChatFormat read_chat_format(const Json& json) {
  ChatFormat format{.plain = read_plain_framing(json.at("plain"))};
  if (json.contains("chat")) format.chat = read_chat_framing(json.at("chat"));
  if (json.contains("thinking")) format.thinking = read_chat_framing(json.at("thinking"));
  return format;
}

Framing raw_framing() {
  return {.head = "", .tail = "", .system = SystemFraming{}, .reply = ReplyFraming{}};
}

Framing with_system_turn(Framing framing, std::string_view system) {
  if (!framing.system) throw InputError("there is a system turn, but {}", framing.why_no_system);
  const SystemFraming& around = *framing.system;
  framing.head = system.empty()
                     ? around.if_empty
                     : fmt::format("{}{}{}", around.head,
                                   trim_ends(system, around.trims, around.trims_end), around.tail);
  framing.trims = around.trims_user;
  return framing;
}

std::string_view trim_ends(std::string_view text, bool start, bool end) {
  if (start) text = trim_start(text, is_whitespace);
  return end ? trim_end(text, is_whitespace) : text;
}

}  // namespace kvbench::text
