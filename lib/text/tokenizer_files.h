#pragma once

#include <memory>
#include <string_view>

#include "text/tokenizer.h"

// Tokenizers from the content of their files. A damaged file is an InputError that starts with the
// file's usual name, and so is a feature that is not supported, which the message names.
namespace kvbench::text {

// Hugging Face's format, for BPE models.
std::unique_ptr<Tokenizer> parse_tokenizer_json(std::string_view json);

// A tokenizer.model, with the sentencepiece.json of a bundle.
std::unique_ptr<Tokenizer> parse_sentencepiece(std::string_view model, std::string_view settings);

}  // namespace kvbench::text
