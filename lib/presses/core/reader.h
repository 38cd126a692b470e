#pragma once

#include <memory>
#include <span>

#include "model/manifest.h"
#include "presses/core/decode_policy.h"

namespace kvbench::presses {

// A cache whose heads all hold the same consecutive positions, in order.
struct EntryRun {
  const cache::RaggedCache* cache;
  int64_t first_position;
};

// The queries of consecutive tokens, one in each row, and the entries among which they choose. A
// query sees its own entry and the earlier ones inside the layer's sliding window.
struct Candidates {
  Tensor queries;          // float32 [heads, G, rows, head_dim], after RoPE
  int64_t first_position;  // of the first row
  const model::LayerSpec& spec;
  std::span<const EntryRun> runs;  // in order of position

  [[nodiscard]] int64_t rows() const { return queries.size(2); }
  // The position after the last row's.
  [[nodiscard]] int64_t end() const { return first_position + rows(); }
  // The earliest position that the last row sees.
  [[nodiscard]] int64_t last_row_start() const { return spec.expired_before(end() - 1); }
  // int64 [rows, end]: how many positions each entry lies before each query.
  [[nodiscard]] Tensor distances() const;

  // float32 [heads, until - from, head_dim]. Each of these positions must be seen by some row.
  [[nodiscard]] Tensor keys(int64_t from, int64_t until) const;
  // The products of vectors, shaped like the queries, with the keys: [heads, G, rows, end].
  [[nodiscard]] Tensor key_products(const Tensor& vectors) const;
  // The values, weighted by [rows, end] and summed: [heads, rows, head_dim].
  [[nodiscard]] Tensor value_sums(const Tensor& weights) const;
  // In scores [..., rows, pages], sets to -infinity the pages of which a row sees no entry.
  void hide_unseen(const Tensor& scores, int64_t page_size = 1) const;
};

// What a reader decides for some candidates.
struct Choice {
  kernels::PageChoice pages;
  double bytes = 0;  // what the last row read in order to choose, in all heads
  // If these are defined, a query's output becomes (1 - unread) * output + unread * stand_in.
  Tensor unread{};    // [heads, G, rows]
  Tensor stand_in{};  // [heads, rows, head_dim]
};

// Chooses the entries that each query reads, of a cache from which nothing is evicted. Each layer
// of each sequence has a reader of its own. None of its methods may wait for the device.
class Reader {
 public:
  explicit Reader(int64_t budget) : budget_(budget) {}
  virtual ~Reader() = default;

  [[nodiscard]] virtual std::unique_ptr<Reader> clone() const = 0;
  // It is shown the entries of a whole pass before any query of that pass chooses.
  virtual void admit(const Pass& /*pass*/) {}
  // Each of these queries sees more entries than the budget. The other queries read all they see.
  [[nodiscard]] virtual Choice choose(const Candidates& candidates) const = 0;
  // What it stores beside the cache.
  [[nodiscard]] virtual int64_t bytes() const { return 0; }

  [[nodiscard]] int64_t budget() const { return budget_; }

 private:
  int64_t budget_;
};

}  // namespace kvbench::presses
