#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/tokens.h"

namespace kvbench::text {

// The "model" of a tokenizer.json.
struct BpeSpec {
  std::vector<std::pair<std::string, Token>> vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;  // the first is applied first
  std::optional<std::string> unknown;
  bool byte_level = false;     // a word starts as its bytes, not as its characters
  bool byte_fallback = false;  // a character that is not in the vocabulary becomes <0xNN> tokens
  bool fuse_unknown = false;
  bool ignore_merges = false;  // a word that is in the vocabulary is one token, whatever the merges
};

// Byte-pair encoding of one word at a time, in O(n log n).
class Bpe {
 public:
  // Throws InputError if a merge names what the vocabulary lacks.
  explicit Bpe(const BpeSpec& spec);

  void append_word(std::string_view word, Tokens& tokens) const;

 private:
  static constexpr Token kNone = -1;
  static constexpr uint32_t kNoRank = UINT32_MAX;

  struct Merge {
    Token left = kNone;
    Token right = kNone;
    Token merged = kNone;
    uint32_t rank = kNoRank;
  };
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  [[nodiscard]] Token find(std::string_view text) const;
  [[nodiscard]] size_t slot_of(Token left, Token right) const;
  void add_merges(const BpeSpec& spec);
  void append_symbols(std::string_view word, Tokens& tokens) const;
  void merge_from(size_t start, Tokens& tokens) const;

  std::unordered_map<std::string, Token, TextHash, std::equal_to<>> ids_;
  std::vector<Merge> merges_;  // a hash table with open addressing; its size is a power of two
  std::array<Token, 256> byte_ids_{};      // words of one byte
  std::array<Token, 256> fallback_ids_{};  // <0xNN>
  uint32_t ranks_ = 0;
  Token unknown_ = kNone;
  bool byte_level_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace kvbench::text
