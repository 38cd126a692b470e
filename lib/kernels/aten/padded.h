#pragma once

#include "kernels/aten/bucket.h"

namespace kvbench::kernels::aten {

// Some rows of each reader, and the range of each head's keys that they can see.
struct Block {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_key = 0;
  int64_t keys = 0;

  [[nodiscard]] Tensor rows_of(const Tensor& all) const { return all.narrow(2, first_row, rows); }
  [[nodiscard]] Tensor keys_of(const Tensor& all) const { return all.narrow(2, first_key, keys); }
};

// A batch whose heads are padded to one length, for operators that take a mask. One cache with
// evenly spaced heads of equal length is only viewed, and any other is copied.
class PaddedBatch {
 public:
  PaddedBatch(const Queries& queries, const Batch& batch);

  // [slots of all jobs, ...] -> [jobs, heads, longest head, ...]
  [[nodiscard]] Tensor by_head(const Tensor& by_slot) const;
  // Adds [jobs, heads, longest head, group], which is 0 in the padding, to the jobs' column sums.
  void add_column_sums(const Tensor& sums) const;

  // They cover all rows, and the size of each is at most linear in the keys.
  [[nodiscard]] std::vector<Block> blocks() const;
  // Marks the keys that a row must not see: bool [readers, heads, rows, keys]. Where all readers or
  // all rows are alike, that dimension has size 1.
  [[nodiscard]] Tensor mask(const Block& block) const;

 private:
  const Queries& queries_;
  const Batch& batch_;
  int64_t length_;
  HeadSpan first_;
  int64_t pitch_ = 0;  // from one head's start to the next
  Tensor slots_;       // int64 [jobs, heads, longest head], if the heads are copied
  Tensor masked_;      // by views and padding: bool [readers or 1, heads, longest head]
  Tensor positions_;   // [jobs, heads, longest head], if they decide what a row sees
};

}  // namespace kvbench::kernels::aten
