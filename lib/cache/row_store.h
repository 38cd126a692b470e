#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "kernels/attention.h"
#include "kernels/codecs.h"
#include "kernels/row_moves.h"

namespace kvbench::cache {

// What a store costs that codes each token by itself, in the RowStore::settle after its pass.
struct TokenCoding {
  std::string format{};  // It is equal for stores that round alike, and empty for exact rows.
  int64_t slot_bytes = 0;
  int64_t token_bytes = 0;    // what all heads share for one token
  int64_t waiting_bytes = 0;  // what a row takes in addition until it is coded
};

// One row for each slot of a cache: its keys, or its values.
class RowStore {
 public:
  virtual ~RowStore() = default;

  // [slots, head_dim]
  [[nodiscard]] virtual Tensor read() const = 0;
  // The rows as they are packed, if attention can read them so.
  [[nodiscard]] virtual std::shared_ptr<const kernels::CodedRows> coded() const { return nullptr; }
  // write and move take effect only once `moves` has run.
  virtual void write(const Tensor& rows, kernels::Indices from, const kernels::Targets& slots,
                     kernels::RowMoves& moves) = 0;
  virtual void move(kernels::Indices from, const kernels::Targets& to,
                    kernels::RowMoves& moves) = 0;
  // A store of `slots` rows that holds the rows `from` at `to`.
  [[nodiscard]] virtual std::unique_ptr<RowStore> rearranged(kernels::Indices from,
                                                             kernels::Indices to,
                                                             int64_t slots) const = 0;
  // Called once the rows last written have been attended to, so that they may lose precision.
  virtual void settle(std::span<const kernels::HeadSpan> /*heads*/) {}
  [[nodiscard]] virtual int64_t bytes() const = 0;
  [[nodiscard]] virtual std::optional<TokenCoding> token_coding() const { return std::nullopt; }
  // What a step reads for one filled row, on average.
  [[nodiscard]] virtual double read_bytes_per_row(int64_t slots) const {
    return static_cast<double>(bytes()) / static_cast<double>(slots);
  }
};

// The base of a store for rows that never change.
class ReadOnlyStore : public RowStore {
 public:
  void write(const Tensor&, kernels::Indices, const kernels::Targets&, kernels::RowMoves&) final {
    refuse();
  }
  void move(kernels::Indices, const kernels::Targets&, kernels::RowMoves&) final { refuse(); }
  [[nodiscard]] std::unique_ptr<RowStore> rearranged(kernels::Indices, kernels::Indices,
                                                     int64_t) const final {
    refuse();
  }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("this store can only be read"); }
};

// The base of a store of packed codes.
class PackedStore : public RowStore {
 public:
  [[nodiscard]] Tensor read() const final { return kernels::restore(*coded()); }
};

// Makes a store of the rows [slots, head_dim] that these heads fill, or gives null to leave them.
using Coding = std::function<std::unique_ptr<RowStore>(const Tensor& rows,
                                                       std::span<const kernels::HeadSpan> heads)>;

// One list of positions that several caches read. Only one of them counts its bytes.
struct SharedPositions {
  Tensor list{};  // int32 [slots]
  bool is_counted = true;
};

// How a cache's entries are coded. Without a coding, rows are stored as they are.
struct Store {
  Coding keys{};
  Coding values{};
  bool codes_at_once = false;   // An entry is coded before the pass that brings it can read it.
  SharedPositions positions{};  // for a cache that never changes, to hold in place of its own
};

// 0, 1, ... count - 1
inline std::vector<int64_t> count_up(size_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

inline int64_t row_bytes(const Tensor& rows) { return rows.size(1) * rows.element_size(); }

// An empty tensor for rows like these.
inline Tensor without_rows(const Tensor& rows) { return at::empty_like(rows.slice(0, 0, 0)); }

// A zeroed tensor of `slots` rows that holds the rows `from` of `rows` at `to`.
inline Tensor rearrange(const Tensor& rows, kernels::Indices from, kernels::Indices to,
                        int64_t slots) {
  std::vector<int64_t> shape = rows.sizes().vec();
  shape[0] = slots;
  Tensor result = rows.new_zeros(shape);
  kernels::copy_rows(rows, from, result, to);
  return result;
}

class ExactStore final : public RowStore {
 public:
  explicit ExactStore(Tensor rows) : rows_(std::move(rows)) {}

  [[nodiscard]] Tensor read() const override { return rows_; }
  void write(const Tensor& rows, kernels::Indices from, const kernels::Targets& slots,
             kernels::RowMoves& moves) override {
    moves.add(rows, from, rows_, slots);
  }
  void move(kernels::Indices from, const kernels::Targets& to, kernels::RowMoves& moves) override {
    moves.add(rows_, from, rows_, to);
  }
  [[nodiscard]] std::unique_ptr<RowStore> rearranged(kernels::Indices from, kernels::Indices to,
                                                     int64_t slots) const override {
    return std::make_unique<ExactStore>(rearrange(rows_, from, to, slots));
  }
  [[nodiscard]] int64_t bytes() const override { return allocated_bytes(rows_); }
  [[nodiscard]] std::optional<TokenCoding> token_coding() const override {
    return TokenCoding{.slot_bytes = row_bytes(rows_)};
  }

 private:
  Tensor rows_;
};

}  // namespace kvbench::cache
