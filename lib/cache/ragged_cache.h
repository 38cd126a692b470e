#pragma once

#include <limits>
#include <map>
#include <memory>
#include <vector>

#include "cache/row_store.h"

namespace kvbench::cache {

// Consecutive tokens of one sequence, as a run of rows in a batch's keys and values.
struct NewEntries {
  Tensor keys;       // [batch rows, kv heads, head_dim], contiguous
  Tensor values;     // the same
  Tensor positions;  // int32 [batch rows]
  int64_t first_row = 0;
  int64_t count = 0;
  int64_t first_position = 0;
  // If given, append only queues its copies there, so that one launch serves the whole batch.
  kernels::RowMoves* deferred = nullptr;
  // In a CUDA graph, int64 [1] on the device: how often the graph has run before. The token is
  // written that far past each head's end, and counts as an entry only after RaggedCache::extend.
  Tensor step{};
};

// The slots of a head with `length` entries, once its cache has grown for the head to hold
// `wanted`.
int64_t grown_capacity(int64_t length, int64_t wanted, int64_t growth_limit);

// Clears the first slots of many caches in one launch. See RaggedCache::allocate.
struct Clearing {
  kernels::RowMoves moves;
  std::map<int64_t, Tensor> spare_positions;  // by their number
};

// One layer's keys and values for one sequence. Each head owns a range of slots and fills it from
// the start; an entry's position is stored beside it. An *index* counts from the start of a head,
// and a *slot* from the start of the buffer. If the cache has more heads than the model has KV
// heads, each KV head is held in several copies.
class RaggedCache {
 public:
  // Takes the tensors over without a copy.
  explicit RaggedCache(const kernels::KeyValues& entries);

  // A copy with the same spare slots, which shares nothing that either can change.
  [[nodiscard]] RaggedCache clone() const;
  // An empty cache for entries of the same shape.
  [[nodiscard]] RaggedCache without_entries() const;
  // A copy, allocated to size, of the entries that `kept` marks: bool [heads or a multiple,
  // length]. `state`, if defined, is [as many heads, length, width]. All heads are equally long.
  [[nodiscard]] RaggedCache compacted(const Tensor& kept, const Tensor& state = {}) const;
  // What bytes() would be for a compacted copy with that many entries and no state.
  [[nodiscard]] int64_t bytes_for(int64_t entries) const;
  // An entry is a key, a value and a position.
  static constexpr int64_t entry_bytes(int64_t head_dim, int64_t element_bytes) {
    return 2 * head_dim * element_bytes + int64_t{sizeof(int32_t)};
  }
  static constexpr int64_t kHeadBytes = sizeof(kernels::HeadSpan);

  // Gives a cache from without_entries() the slots that appending `count` entries would. It may be
  // used only once the clearing's moves have run.
  void allocate(int64_t count, Clearing& clearing);
  void append(const NewEntries& entries);
  // Writes over the entries that were just appended.
  void replace_last(const NewEntries& entries);
  // Puts one token at the given index of each head, which may be that of an entry or the head's
  // end. A head whose index is kSkip does not get the token.
  void place(const NewEntries& token, kernels::Indices indices);
  static constexpr int64_t kSkip = -1;
  // overwrite and remove take int64 [heads] on the device, and do not wait for it. They need heads
  // of equal length.
  void overwrite(const NewEntries& token, const Tensor& indices);
  // A head's last entry takes the evicted one's place, and no other moves.
  void remove(const Tensor& indices);
  // Keeps the entries that bool [slots] marks, in their order, and frees the rest.
  void retain(const Tensor& kept);
  // Drops the entries that bool [slots] marks. A head's last ones take their places, and the slots
  // stay allocated for later entries.
  void discard(const Tensor& marked);
  // Replaces all values by rows [slots, head_dim]. The cache must have no spare slot.
  void set_values(const Tensor& rows);
  // No head gets spare slots beyond this many entries.
  void limit_growth(int64_t entries) { growth_limit_ = entries; }

  // The number of spare slots in the fullest head. Until it is filled, a spare slot has a position
  // that no query can see.
  [[nodiscard]] int64_t room() const;
  // Counts each head's next slot as an entry, after a CUDA graph has filled it.
  void extend();

  // Codes the entries in this way from now on. Keys or values that are packed already stay so.
  void recode(const Store& store);
  // Call this after each pass's attention, so that a store can quantise the new entries.
  void settle();

  // This restores coded entries, which takes time and the memory of an uncompressed layer.
  [[nodiscard]] kernels::KeyValues read() const;
  // The same for kernels::attend, to which packed codes go as they are.
  [[nodiscard]] kernels::KeyValues read_packed() const;
  [[nodiscard]] const std::vector<kernels::HeadSpan>& heads() const { return heads_; }
  [[nodiscard]] int64_t head_count() const { return std::ssize(heads_); }
  [[nodiscard]] int64_t slots() const { return positions_.numel(); }
  [[nodiscard]] int64_t longest_head() const;
  [[nodiscard]] const Tensor& positions() const { return positions_; }
  // float32 [slots, width], for a decode policy. It moves with its entry, and starts at zero.
  [[nodiscard]] const Tensor& state() const { return state_; }
  void set_state(Tensor state) { state_ = std::move(state); }

  // Views of a tensor with a row for each slot: [length, ...], and for equal heads
  // [heads, length, ...].
  [[nodiscard]] Tensor of_head(const Tensor& by_slot, int64_t head) const;
  [[nodiscard]] Tensor by_head(const Tensor& by_slot) const;
  // bool [heads, limit] on the CPU: which of the positions below `limit` each head holds.
  [[nodiscard]] Tensor held(int64_t limit) const;

  // The bytes of every allocation, including spare slots, positions, state and quantisation ranges.
  [[nodiscard]] int64_t bytes() const;
  // What attention reads of one key, and of one entry: its key, its value and any bias.
  [[nodiscard]] double read_bytes_per_key() const;
  [[nodiscard]] double read_bytes_per_entry() const;

 private:
  friend class Ledger;

  RaggedCache() = default;

  using SlotLists = std::vector<std::vector<int64_t>>;
  // A cache whose heads hold the listed slots, each with room for `capacities` entries.
  [[nodiscard]] RaggedCache gathered(const SlotLists& slots, kernels::Indices capacities) const;
  [[nodiscard]] int64_t capacity(int64_t head) const;
  [[nodiscard]] SlotLists filled_slots() const;
  void reserve(kernels::Indices lengths);
  void lengthen(kernels::Indices first_indices, int64_t count);
  [[nodiscard]] std::vector<int64_t> lengths() const;
  void move_entries(kernels::Indices from, const kernels::Targets& to);
  void write(const NewEntries& entries, const kernels::Targets& first_indices,
             kernels::RowMoves* deferred);

  std::unique_ptr<RowStore> keys_;
  std::unique_ptr<RowStore> values_;
  Tensor positions_;  // int32 [slots]
  Tensor bias_;       // see KeyValues; a new entry has 0
  Tensor state_;
  std::vector<kernels::HeadSpan> heads_;
  int64_t growth_limit_ = std::numeric_limits<int64_t>::max();
  bool codes_at_once_ = false;
  bool counts_positions_ = true;
};

}  // namespace kvbench::cache
