#pragma once

#include <span>
#include <vector>

#include "kernels/row_move.h"
#include "kernels/tensor.h"

namespace kvbench::kernels {

using Indices = std::span<const int64_t>;

// The rows to write. Offsets on the device can be added to them, so that a policy can choose a slot
// on the GPU without the host waiting for it.
struct Targets {
  Indices rows;
  Tensor shifts{};    // int64: one for each row, or one for all
  int64_t reach = 1;  // every shift is below this

  // Returns the rows with their shifts added. This waits for the device.
  [[nodiscard]] std::vector<int64_t> on_host() const;
};

// target[to[i] + shifts[i]] = source[from[i]]
struct RowCopy {
  Tensor source;  // If it is undefined, zeros are written.
  std::vector<int64_t> from;
  Tensor target;
  std::vector<int64_t> to;
  Tensor shifts{};  // as in Targets
};

// The same copies, row by row, for kernels that work on addresses.
std::vector<RowMove> addresses_of(std::span<const RowCopy> copies);

// Copies of rows between contiguous tensors of one device, which run() makes in one launch.
// They have no order, so no row may be written twice, or be both read and overwritten.
class RowMoves {
 public:
  // target[to[i]] = source[from[i]]
  void add(const Tensor& source, Indices from, const Tensor& target, const Targets& to);
  void add_zeros(const Tensor& target, const Targets& to);
  void run();

 private:
  std::vector<RowCopy> copies_;
};

void copy_rows(const Tensor& source, Indices from, const Tensor& target, Indices to);

}  // namespace kvbench::kernels
