#pragma once

#include "cache/row_store.h"
#include "model/rope.h"
#include "presses/stores/product.h"

namespace kvbench::presses {

// One layer's keys or values at its last `tokens` positions, as a product of two factors.
struct LayerFactors {
  Tensor left;       // [at least `tokens`, rank], which several layers may share
  Tensor right;      // [rank, heads, head_dim]
  bool counts_left;  // Only one of those layers counts its bytes.
  int64_t tokens;
  int64_t next_position;
  std::optional<model::RopeSpec> rope;  // Keys are factored before RoPE.

  // [heads, tokens, head_dim]
  [[nodiscard]] Tensor product() const {
    const Tensor own = left.slice(0, left.size(0) - tokens).to(right.device());
    Tensor rows = stored_product(own, right.flatten(1)).unflatten(1, right.sizes().slice(1));
    if (rope) {
      const Tensor positions = at::arange(next_position - tokens, next_position, right.device());
      rows = model::Rotation(*rope, positions).apply(rows);
    }
    return rows.transpose(0, 1).contiguous();
  }
};

// Holds only the factors, and multiplies them out whenever a pass reaches its layer.
class FactorStore final : public cache::ReadOnlyStore {
 public:
  explicit FactorStore(LayerFactors factors) : factors_(std::move(factors)) {}

  static cache::Coding coding(const LayerFactors& factors) {
    return [factors](const Tensor& rows, std::span<const kernels::HeadSpan> heads) {
      TORCH_CHECK(rows.size(0) == std::ssize(heads) * factors.tokens, "factors need every entry");
      return std::make_unique<FactorStore>(factors);
    };
  }

  [[nodiscard]] Tensor read() const override { return factors_.product().flatten(0, 1); }
  [[nodiscard]] int64_t bytes() const override {
    return allocated_bytes(factors_.right) +
           (factors_.counts_left ? allocated_bytes(factors_.left) : 0);
  }
  [[nodiscard]] double read_bytes_per_row(int64_t slots) const override {
    const int64_t numbers = factors_.tokens * factors_.left.size(1) + factors_.right.numel();
    return static_cast<double>(numbers * factors_.right.element_size()) /
           static_cast<double>(slots);
  }

 private:
  LayerFactors factors_;
};

}  // namespace kvbench::presses
