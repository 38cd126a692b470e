#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tasks/sample.h"
#include "text/chat.h"

// Rows whose text holds a chat template already, as RULER's own files do.
namespace kvbench::run {

// Whether the sample opens and ends a user's turn as this chat framing does. `bos` is the text of
// the model's start token.
bool holds_turn_of(const tasks::Sample& sample, const text::Framing& chat, std::string_view bos);

// Warns if the model's template is put around another model's, or if the prompt opens or closes a
// thinking trace against the setting `thinking`.
std::vector<std::string> framing_warnings(std::string_view context, std::string_view answer_prefix,
                                          const text::Framing& framing, std::string_view bos,
                                          bool thinking);

}  // namespace kvbench::run
