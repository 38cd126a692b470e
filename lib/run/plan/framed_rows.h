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

// Says where this framing of the sample is not what the user may expect: a second template around
// another model's, or a thinking trace that `thinking` did not decide.
std::vector<std::string> framing_warnings(const tasks::Sample& sample, const text::Framing& framing,
                                          std::string_view bos, bool thinking);

}  // namespace kvbench::run
