#include "text/bpe.h"

#include <algorithm>
#include <bit>

#include "base/errors.h"
#include "base/utf8.h"
#include "text/spelling.h"

namespace kvbench::text {
namespace {

// A token of a word in a linked list, with the merge that would join it to the next.
struct Symbol {
  Token id;
  int32_t previous;
  int32_t next;
  uint32_t rank;
  Token merged;
};

// A priority queue of (rank, position), smallest first. For a very long word a heap would outgrow
// the CPU's caches, so candidates wait in one list per rank, which is sorted when it is reached.
class Candidates {
 public:
  void start(size_t symbols, size_t ranks) {
    constexpr size_t kLongWord = 8192;
    const bool repays_lists = symbols >= std::max(kLongWord, ranks / 8);
    waiting_.resize(repays_lists ? ranks : 0);
    next_rank_ = 0;
  }

  void push(uint32_t rank, int32_t position) {
    const uint64_t candidate = uint64_t{rank} << 32U | static_cast<uint32_t>(position);
    if (rank >= next_rank_ && rank < waiting_.size()) {
      waiting_[rank].push_back(candidate);
    } else {
      heap_.push_back(candidate);
      std::ranges::push_heap(heap_, std::greater{});
    }
  }

  std::optional<std::pair<uint32_t, int32_t>> pop() {
    while (heap_.empty() && sorted_.empty()) {
      if (next_rank_ == waiting_.size()) return std::nullopt;
      sorted_ = std::exchange(waiting_[next_rank_++], {});
      std::ranges::sort(sorted_, std::greater{});
    }
    const bool from_heap = !heap_.empty() && (sorted_.empty() || heap_.front() < sorted_.back());
    if (from_heap) std::ranges::pop_heap(heap_, std::greater{});
    std::vector<uint64_t>& source = from_heap ? heap_ : sorted_;
    const uint64_t best = source.back();
    source.pop_back();
    return std::pair{static_cast<uint32_t>(best >> 32U), static_cast<int32_t>(best)};
  }

 private:
  std::vector<std::vector<uint64_t>> waiting_;  // by rank, from `next_rank_` on
  size_t next_rank_ = 0;
  std::vector<uint64_t> sorted_;  // what is left of the last list, least last
  std::vector<uint64_t> heap_;    // the others
};

// The text that a vocabulary entry matches. In a byte-level one, some entries can match nothing.
std::optional<std::string> text_of(const std::string& entry, bool byte_level) {
  return byte_level ? byte_level_bytes(entry) : entry;
}

}  // namespace

Bpe::Bpe(const BpeSpec& spec)
    : byte_level_(spec.byte_level),
      fuse_unknown_(spec.fuse_unknown),
      ignore_merges_(spec.ignore_merges) {
  byte_ids_.fill(kNone);
  fallback_ids_.fill(kNone);
  ids_.reserve(spec.vocabulary.size());
  for (const auto& [entry, id] : spec.vocabulary) {
    if (entry == spec.unknown) unknown_ = id;
    if (const auto byte = fallback_byte(entry); byte && spec.byte_fallback) {
      fallback_ids_[static_cast<unsigned char>(*byte)] = id;
    }
    if (auto text = text_of(entry, byte_level_)) {
      if (text->size() == 1) byte_ids_[static_cast<unsigned char>(text->front())] = id;
      ids_.emplace(std::move(*text), id);
    }
  }
  if (spec.unknown && unknown_ == kNone) {
    throw InputError("the unknown token \"{}\" is not in the vocabulary", *spec.unknown);
  }
  add_merges(spec);
}

void Bpe::add_merges(const BpeSpec& spec) {
  merges_.resize(std::bit_ceil(2 * spec.merges.size() + 1));
  for (const auto& [left_entry, right_entry] : spec.merges) {
    const auto left = text_of(left_entry, byte_level_);
    const auto right = text_of(right_entry, byte_level_);
    if (!left || !right) continue;
    const Merge merge{find(*left), find(*right), find(*left + *right), ranks_++};
    if (merge.left == kNone || merge.right == kNone || merge.merged == kNone) {
      throw InputError(R"(the merge of "{}" and "{}" is not in the vocabulary)", left_entry,
                       right_entry);
    }
    merges_[slot_of(merge.left, merge.right)] = merge;
  }
}

Token Bpe::find(std::string_view text) const {
  if (text.size() == 1) return byte_ids_[static_cast<unsigned char>(text.front())];
  const auto found = ids_.find(text);
  return found == ids_.end() ? kNone : found->second;
}

// The slot that holds the pair, or else an empty one.
size_t Bpe::slot_of(Token left, Token right) const {
  const uint64_t pair = static_cast<uint64_t>(left) << 32U | static_cast<uint32_t>(right);
  const size_t mask = merges_.size() - 1;
  for (size_t slot = (pair * 0x9e3779b97f4a7c15) >> 38U;; ++slot) {
    const Merge& merge = merges_[slot & mask];
    if (merge.left == kNone || (merge.left == left && merge.right == right)) return slot & mask;
  }
}

void Bpe::append_word(std::string_view word, Tokens& tokens) const {
  if (const Token whole = ignore_merges_ ? find(word) : kNone; whole != kNone) {
    tokens.push_back(whole);
    return;
  }
  const size_t start = tokens.size();
  append_symbols(word, tokens);
  if (tokens.size() - start > 1) merge_from(start, tokens);
}

// As in Hugging Face's tokenizers, an unknown token is emitted after any fallback bytes that follow
// it. If the vocabulary has no unknown token, characters that it lacks are dropped.
void Bpe::append_symbols(std::string_view word, Tokens& tokens) const {
  const auto fallback = [this](char byte) {
    return fallback_ids_[static_cast<unsigned char>(byte)];
  };
  bool owes_unknown = false;
  while (!word.empty()) {
    std::string_view rest = word.substr(1);
    if (!byte_level_) pop_code_point(rest = word);
    const std::string_view unit = word.substr(0, word.size() - rest.size());
    word = rest;
    if (const Token id = find(unit); id != kNone) {
      if (std::exchange(owes_unknown, false)) tokens.push_back(unknown_);
      tokens.push_back(id);
    } else if (std::ranges::find(unit, kNone, fallback) == unit.end()) {
      for (const char byte : unit) tokens.push_back(fallback(byte));
    } else if (unknown_ != kNone) {
      if (std::exchange(owes_unknown, true) && !fuse_unknown_) tokens.push_back(unknown_);
    }
  }
  if (owes_unknown) tokens.push_back(unknown_);
}

void Bpe::merge_from(size_t start, Tokens& tokens) const {
  // Most words are short, and would spend their time allocating these.
  thread_local std::vector<Symbol> symbol_buffer;
  thread_local Candidates candidate_buffer;
  std::vector<Symbol>& symbols = symbol_buffer;
  Candidates& candidates = candidate_buffer;

  const auto count = static_cast<int32_t>(tokens.size() - start);
  symbols.resize(count);
  candidates.start(count, ranks_);
  for (int32_t at = 0; at < count; ++at) {
    symbols[at] = {tokens[start + at], at - 1, at + 1, kNoRank, kNone};
  }
  const auto propose = [&](int32_t at) {
    Symbol& symbol = symbols[at];
    symbol.rank = kNoRank;
    if (symbol.next == count) return;
    const Merge& merge = merges_[slot_of(symbol.id, symbols[symbol.next].id)];
    symbol.rank = merge.rank;
    symbol.merged = merge.merged;
    if (merge.rank != kNoRank) candidates.push(merge.rank, at);
  };
  for (int32_t at = 0; at < count; ++at) propose(at);

  while (const auto candidate = candidates.pop()) {
    const auto [rank, at] = *candidate;
    Symbol& symbol = symbols[at];
    if (symbol.rank != rank) continue;  // stale: one of the two symbols has been merged since
    Symbol& absorbed = symbols[symbol.next];
    absorbed.rank = kNoRank;
    symbol.id = symbol.merged;
    symbol.next = absorbed.next;
    if (symbol.next != count) symbols[symbol.next].previous = at;
    propose(at);
    if (symbol.previous >= 0) propose(symbol.previous);
  }
  tokens.resize(start);
  for (int32_t at = 0; at != count; at = symbols[at].next) tokens.push_back(symbols[at].id);
}

}  // namespace kvbench::text
