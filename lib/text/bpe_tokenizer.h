#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/steps.h"
#include "text/tokenizer.h"

namespace kvbench::text {

// How entries of the vocabulary become text, in the order of the fields.
struct DecoderSpec {
  bool byte_level = false;
  std::string marker;  // if not empty, it is written as `unmarked`
  std::string unmarked;
  bool drops_first_markers = false;  // the first token's markers are removed instead
  bool byte_fallback = false;
  std::string stripped;  // up to `strip_count` of these are removed from the start of the text
  int64_t strip_count = 0;
};

// The parsed content of a tokenizer.json.
struct PipelineSpec {
  std::vector<AddedToken> added_tokens;
  std::vector<Normalizer> normalizers;
  std::vector<Splitter> splitters;
  BpeSpec model;
  DecoderSpec decoder;
};

std::unique_ptr<Tokenizer> make_bpe_tokenizer(PipelineSpec spec);

}  // namespace kvbench::text
