#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "text/pattern.h"

// The steps that a tokenizer.json chains before BPE. None is ever given empty text.
namespace kvbench::text {

using Normalizer = std::function<std::string(std::string_view text)>;

Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(std::string from, std::string to);

// `opens_text` is true for the word that starts the whole input.
using WordSink = std::function<void(std::string_view word, bool opens_text)>;
using Splitter = std::function<void(std::string_view text, bool opens_text, const WordSink& sink)>;

// Which spans become words. A gap is the text between matches. kGapsWithMatch appends each match to
// the gap before it.
enum class Words : uint8_t { kGapsAndMatches, kGaps, kMatches, kGapsWithMatch };

Splitter pattern_splitter(Pattern pattern, Words words = Words::kGapsAndMatches);

// Puts a space before text that starts without one.
Splitter prefix_space_splitter();

enum class Prepend : uint8_t { kNever, kFirst, kAlways };

// Writes spaces as `marker`, which may also be put before the text and may start a new word.
Splitter metaspace_splitter(std::string marker, Prepend prepend, bool split);

}  // namespace kvbench::text
