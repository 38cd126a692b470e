#pragma once

#include <memory>
#include <string_view>

#include "text/tokenizer.h"

// These make tokenizers from the content of their files. A damaged file or an unsupported feature
// throws InputError, which starts with the file's usual name.
namespace kvbench::text {

// Hugging Face's format, for BPE models.
std::unique_ptr<Tokenizer> parse_tokenizer_json(std::string_view json);

// A tokenizer.model, with the sentencepiece.json of a bundle.
std::unique_ptr<Tokenizer> parse_sentencepiece(std::string_view model, std::string_view settings);

}  // namespace kvbench::text
