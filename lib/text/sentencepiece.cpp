#include "text/sentencepiece.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <bitset>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "base/utf8.h"
#include "text/spelling.h"

namespace kvbench::text {
namespace {

using sentencepiece::SentencePieceProcessor;

// Protobuf merges a repeated field, so this suffix sets normalizer_spec.add_dummy_prefix to false.
constexpr std::string_view kNoDummyPrefix("\x1a\x02\x18\x00", 4);
// This one also clears precompiled_charsmap and remove_extra_whitespaces.
constexpr std::string_view kNoNormalizer("\x1a\x06\x12\x00\x18\x00\x20\x00", 8);

void check(const sentencepiece::util::Status& status) {
  if (!status.ok()) throw InputError("sentencepiece fails: {}", status.message());
}

// sentencepiece's BPE treats a text as one word, and is slow once that outgrows the CPU's caches.
// This gets the same ids from chunks, which are cut between two bytes that no piece joins.
class ChunkEncoder {
 public:
  explicit ChunkEncoder(std::string_view model) {
    if (!processor_.LoadFromSerializedProto(std::string(model).append(kNoNormalizer)).ok()) {
      throw InputError("it is not a sentencepiece model");
    }
    for (int id = 0; id < processor_.GetPieceSize(); ++id) {
      const std::string& piece = processor_.IdToPiece(id);
      for (size_t at = 1; at < piece.size(); ++at) joined_.set(pair_at(piece, at));
    }
    has_byte_fallback_ = processor_.IsByte(processor_.PieceToId("<0x00>"));
    // The library does not tell a model's type, but only BPE can sample and has no n-best list.
    Tokens sample;
    std::vector<Tokens> best;
    is_bpe_ = !processor_.NBestEncode("a", 1, &best).ok() &&
              processor_.SampleEncode("a", -1, 0, &sample).ok();
  }

  void append(std::string_view normalized, Tokens& tokens) const {
    constexpr size_t kLeastChunk = 512;
    while (!normalized.empty()) {
      size_t end = is_bpe_ ? std::min(kLeastChunk, normalized.size()) : normalized.size();
      while (end < normalized.size() && !can_cut(normalized, end)) ++end;
      Tokens ids;
      check(processor_.Encode(normalized.substr(0, end), &ids));
      tokens.insert(tokens.end(), ids.begin(), ids.end());
      normalized.remove_prefix(end);
    }
  }

 private:
  static size_t pair_at(std::string_view text, size_t at) {
    return static_cast<unsigned char>(text[at - 1]) * 256U + static_cast<unsigned char>(text[at]);
  }

  [[nodiscard]] bool can_cut(std::string_view text, size_t at) const {
    const bool is_within_character = (static_cast<unsigned char>(text[at]) & 0xc0U) == 0x80;
    if (is_within_character || joined_[pair_at(text, at)]) return false;
    if (has_byte_fallback_) return true;
    // A run of unknown characters is one token.
    std::string_view rest = text.substr(at);
    pop_code_point(rest);
    return !processor_.IsUnknown(
        processor_.PieceToId(text.substr(at, text.size() - rest.size() - at)));
  }

  SentencePieceProcessor processor_;
  std::bitset<size_t{256} * 256> joined_;
  bool is_bpe_ = false;
  bool has_byte_fallback_ = false;
};

class SentencePieceTokenizer : public Tokenizer {
 public:
  SentencePieceTokenizer(std::string_view model, std::vector<AddedToken> added_tokens,
                         bool prefix_after_added_token)
      : encoder_(model) {
    const std::string bare = std::string(model).append(kNoDummyPrefix);
    check(opening_.LoadFromSerializedProto(model));
    check(continuing_.LoadFromSerializedProto(prefix_after_added_token ? model : bare));
    for (const AddedToken& token : added_tokens) added_.emplace(token.id, token);
    finder_ = AddedTokenFinder(std::move(added_tokens));
  }

  [[nodiscard]] Tokens encode(std::string_view text) const override {
    check_utf8(text, "the text to tokenise");
    Tokens tokens;
    const SentencePieceProcessor* processor = &opening_;
    for (const Segment& segment : finder_.split(text)) {
      std::string normalized;
      check(processor->Normalize(segment.text, &normalized));
      encoder_.append(normalized, tokens);
      if (segment.next != nullptr) tokens.push_back(segment.next->id);
      processor = &continuing_;
    }
    return tokens;
  }

  [[nodiscard]] std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    Tokens run;
    const SentencePieceProcessor* processor = &opening_;
    const auto flush = [&] {
      std::string decoded;
      check(processor->Decode(run, &decoded));
      text += decoded;
      run.clear();
      processor = &continuing_;
    };
    for (const Token token : tokens) {
      if (is_special(token)) continue;
      if (const auto added = added_.find(token); added != added_.end()) {
        flush();
        text += added->second.content;
      } else if (in_model(token)) {
        run.push_back(token);
      }
    }
    flush();
    return text;
  }

  [[nodiscard]] std::string piece(Token token) const override {
    if (const auto added = added_.find(token); added != added_.end()) return added->second.content;
    if (!in_model(token)) return {};
    const std::string& entry = opening_.IdToPiece(token);
    if (const auto byte = fallback_byte(entry); byte && opening_.IsByte(token)) return {*byte};
    return replace_all(entry, "\u2581", " ");
  }

  [[nodiscard]] bool is_special(Token token) const override {
    if (const auto added = added_.find(token); added != added_.end()) return added->second.special;
    return in_model(token) && opening_.IsControl(token);
  }

 private:
  [[nodiscard]] bool in_model(Token token) const {
    return token >= 0 && token < opening_.GetPieceSize();
  }

  ChunkEncoder encoder_;
  SentencePieceProcessor opening_;     // for the text before any added token
  SentencePieceProcessor continuing_;  // for the text after one
  std::unordered_map<Token, AddedToken> added_;
  AddedTokenFinder finder_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_sentencepiece_tokenizer(std::string_view model,
                                                        std::vector<AddedToken> added_tokens,
                                                        bool prefix_after_added_token) {
  return std::make_unique<SentencePieceTokenizer>(model, std::move(added_tokens),
                                                  prefix_after_added_token);
}

}  // namespace kvbench::text
