#include "text/bpe_tokenizer.h"

#include <utility>

#include "base/utf8.h"
#include "text/spelling.h"

namespace kvbench::text {
namespace {

// A run of fallback bytes that is not UTF-8 as a whole gives one U+FFFD for each byte.
void flush_fallback(std::string& run, std::string& text) {
  if (find_invalid_utf8(run)) {
    for (size_t count = 0; count < run.size(); ++count) text += "\ufffd";
  } else {
    text += run;
  }
  run.clear();
}

class BpeTokenizer : public Tokenizer {
 public:
  explicit BpeTokenizer(PipelineSpec spec)
      : normalizers_(std::move(spec.normalizers)),
        splitters_(std::move(spec.splitters)),
        model_(spec.model),
        decoder_(std::move(spec.decoder)) {
    for (auto& [text, id] : spec.model.vocabulary) set_entry(id, {std::move(text), false});
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (AddedToken& token : spec.added_tokens) {
      // As in tokenizers 0.23, such a token is also decoded in its normalised form.
      if (token.normalized) token.content = normalize(token.content);
      set_entry(token.id, {token.content, token.special});
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    raw_tokens_ = AddedTokenFinder(std::move(raw));
    normalized_tokens_ = AddedTokenFinder(std::move(normalized));
  }

  [[nodiscard]] Tokens encode(std::string_view text) const override {
    check_utf8(text, "the text to tokenise");
    Tokens tokens;
    const std::vector<WordSink> sinks = chain_steps(tokens);
    bool opens_text = true;
    for (const Segment& outer : raw_tokens_.split(text)) {
      const std::string normalized = normalize(outer.text);
      for (const Segment& inner : normalized_tokens_.split(normalized)) {
        if (!inner.text.empty()) sinks.front()(inner.text, opens_text);
        if (inner.next != nullptr) tokens.push_back(inner.next->id);
        opens_text = false;
      }
      if (outer.next != nullptr) tokens.push_back(outer.next->id);
    }
    return tokens;
  }

  [[nodiscard]] std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    std::string fallback_run;
    bool first = true;
    for (const Token token : tokens) {
      const auto& [written, special] = entry(token);
      if (special || written.empty()) continue;
      if (decoder_.byte_fallback && fallback_byte(written)) {
        fallback_run += piece(token);
      } else {
        flush_fallback(fallback_run, text);
        const bool drops = first && decoder_.drops_first_markers;
        text += drops ? replace_all(written, decoder_.marker, "") : piece(token);
      }
      first = false;
    }
    flush_fallback(fallback_run, text);
    return repair_utf8(stripped(text));
  }

  [[nodiscard]] std::string piece(Token token) const override {
    const std::string& written = entry(token).text;
    if (decoder_.byte_level) return byte_level_bytes(written).value_or(written);
    if (const auto byte = fallback_byte(written); byte && decoder_.byte_fallback) return {*byte};
    return decoder_.marker.empty() ? written
                                   : replace_all(written, decoder_.marker, decoder_.unmarked);
  }

  [[nodiscard]] bool is_special(Token token) const override { return entry(token).special; }

 private:
  struct Entry {
    std::string text;
    bool special = false;
  };

  void set_entry(Token id, Entry entry) {
    if (std::cmp_greater_equal(id, entries_.size())) entries_.resize(id + 1);
    entries_[id] = std::move(entry);
  }

  [[nodiscard]] const Entry& entry(Token id) const {
    static const Entry unknown;
    return id >= 0 && std::cmp_less(id, entries_.size()) ? entries_[id] : unknown;
  }

  [[nodiscard]] std::string normalize(std::string_view text) const {
    std::string normalized(text);
    for (const Normalizer& normalizer : normalizers_) {
      if (!normalized.empty()) normalized = normalizer(normalized);
    }
    return normalized;
  }

  // Each sink feeds the next one, and the last appends to `tokens`.
  [[nodiscard]] std::vector<WordSink> chain_steps(Tokens& tokens) const {
    std::vector<WordSink> sinks(splitters_.size() + 1);
    for (size_t step = 0; step < splitters_.size(); ++step) {
      sinks[step] = [split = &splitters_[step], next = &sinks[step + 1]](std::string_view text,
                                                                         bool opens_text) {
        (*split)(text, opens_text, *next);
      };
    }
    sinks.back() = [this, &tokens](std::string_view word, bool /*opens_text*/) {
      model_.append_word(word, tokens);
    };
    return sinks;
  }

  [[nodiscard]] std::string_view stripped(std::string_view text) const {
    for (int64_t count = 0; count < decoder_.strip_count && text.starts_with(decoder_.stripped);
         ++count) {
      text.remove_prefix(decoder_.stripped.size());
    }
    return text;
  }

  std::vector<Normalizer> normalizers_;
  std::vector<Splitter> splitters_;
  Bpe model_;
  DecoderSpec decoder_;
  std::vector<Entry> entries_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_bpe_tokenizer(PipelineSpec spec) {
  return std::make_unique<BpeTokenizer>(std::move(spec));
}

}  // namespace kvbench::text
