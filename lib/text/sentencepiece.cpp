#include "text/sentencepiece.h"

#include <sentencepiece_processor.h>

#include <string>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "base/utf8.h"
#include "text/spelling.h"

namespace kvbench {
namespace {

using sentencepiece::SentencePieceProcessor;

// Protobuf merges a repeated field, so this suffix sets normalizer_spec.add_dummy_prefix to false.
constexpr std::string_view kNoDummyPrefix("\x1a\x02\x18\x00", 4);

void check(const sentencepiece::util::Status& status) {
  if (!status.ok()) throw InputError("sentencepiece fails: {}", status.message());
}

class SentencePieceTokenizer : public Tokenizer {
 public:
  SentencePieceTokenizer(std::string_view model, std::vector<AddedToken> added_tokens,
                         bool prefix_after_added_token) {
    const std::string bare = std::string(model).append(kNoDummyPrefix);
    if (!opening_.LoadFromSerializedProto(model).ok()) {
      throw InputError("it is not a sentencepiece model");
    }
    check(continuing_.LoadFromSerializedProto(prefix_after_added_token ? model : bare));
    for (const AddedToken& token : added_tokens) added_.emplace(token.id, token);
    finder_ = AddedTokenFinder(std::move(added_tokens));
  }

  [[nodiscard]] Tokens encode(std::string_view text) const override {
    check_utf8(text, "the text to tokenise");
    Tokens tokens;
    const SentencePieceProcessor* processor = &opening_;
    for (const Stretch& stretch : finder_.split(text)) {
      Tokens ids;
      check(processor->Encode(stretch.text, &ids));
      tokens.insert(tokens.end(), ids.begin(), ids.end());
      if (stretch.next != nullptr) tokens.push_back(stretch.next->id);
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

}  // namespace kvbench
