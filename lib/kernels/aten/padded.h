#pragma once

#include "kernels/aten/bucket.h"

namespace kvbench::kernels::aten {

// Some rows of each query range, and the span of each head's keys that those rows can see.
struct Block {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_key = 0;
  int64_t keys = 0;

  [[nodiscard]] Tensor rows_of(const Tensor& all) const { return all.narrow(2, first_row, rows); }
  [[nodiscard]] Tensor keys_of(const Tensor& all) const { return all.narrow(2, first_key, keys); }
};

// A bucket whose heads are padded to one length, for operators that take a mask. A single cache
// with evenly spaced heads of equal length is used in place. Any other is copied.
class PaddedBucket {
 public:
  PaddedBucket(const Queries& queries, const Bucket& bucket);

  // [slots of all caches, ...] -> [caches, heads, longest head, ...]
  [[nodiscard]] Tensor by_head(const Tensor& by_slot) const;
  // Adds [caches, heads, longest head, group], which is 0 in the padding, to the column sums.
  void add_column_sums(const Tensor& sums) const;

  // Divides the rows into blocks whose logits take memory at most linear in the keys.
  [[nodiscard]] std::vector<Block> blocks() const;
  // Marks the keys that a row must not see: bool [ranges, heads, rows, keys]. Where all ranges or
  // all rows are alike, that dimension has size 1.
  [[nodiscard]] Tensor excluded(const Block& block) const;
  // The keys' bias, float32 [caches, heads, 1, keys]. It is undefined if they have none.
  [[nodiscard]] Tensor bias(const Block& block) const {
    return bias_.defined() ? block.keys_of(bias_).unsqueeze(2) : Tensor();
  }

 private:
  const Queries& queries_;
  const Bucket& bucket_;
  int64_t length_;
  HeadSpan first_;
  int64_t pitch_ = 0;  // from one head's start to the next
  Tensor slots_;       // int64 [caches, heads, longest head], if the heads are copied
  Tensor excluded_;    // by masks and padding: bool [ranges or 1, heads, longest head]
  Tensor positions_;   // [caches, heads, longest head], if they decide what a row sees
  Tensor bias_;        // the same shape
};

}  // namespace kvbench::kernels::aten
