#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

// The steps that a tokenizer.json chains before BPE. None is ever given empty text.
namespace kvbench {

using Normalizer = std::function<std::string(std::string_view text)>;

Normalizer nfc_normalizer();
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(std::string from, std::string to);

// `opens_text` is true for the word that starts the whole input.
using WordSink = std::function<void(std::string_view word, bool opens_text)>;
using Splitter = std::function<void(std::string_view text, bool opens_text, const WordSink& sink)>;

// Each match is a word, and so is what lies between matches. Throws InputError if the pattern,
// written for Oniguruma, does not compile.
Splitter pattern_splitter(std::string_view pattern);

// Puts a space before text that starts without one.
Splitter prefix_space_splitter();

enum class Prepend : uint8_t { kNever, kFirst, kAlways };

// Writes spaces as `marker`, which may also be put before the text and may start a new word.
Splitter metaspace_splitter(std::string marker, Prepend prepend, bool split);

}  // namespace kvbench
