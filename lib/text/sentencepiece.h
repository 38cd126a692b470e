#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/added_tokens.h"
#include "text/tokenizer.h"

namespace kvbench::text {

// `model` is the content of a tokenizer.model. Text after an added token gets the model's dummy
// prefix only with `prefix_after_added_token`, which transformers calls legacy. Throws InputError.
std::unique_ptr<Tokenizer> make_sentencepiece_tokenizer(std::string_view model,
                                                        std::vector<AddedToken> added_tokens,
                                                        bool prefix_after_added_token);

}  // namespace kvbench::text
