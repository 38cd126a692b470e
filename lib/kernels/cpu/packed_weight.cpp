#include "kernels/cpu/packed_weight.h"

#include <ATen/ceil_div.h>

#include "kernels/cpu/dense.h"
#include "kernels/cpu/threads.h"

namespace kvbench::kernels::cpu {
namespace {

// The input is taken in chunks of rows that stay in the L2 cache while all panels are applied.
constexpr int64_t kInputBytes = 256 << 10;
constexpr int64_t kAmxInputBytes = 1 << 20;  // processors with AMX have a larger L2 cache
constexpr int64_t kLeastRows = 48;
constexpr int64_t kGrainElements = 16384;

const void* data_of(const Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr() : nullptr;
}

// The kernels work on raw pointers, so nothing may reach them unchecked.
Tensor checked(const Tensor& tensor, at::IntArrayRef shape, at::ScalarType dtype) {
  if (!tensor.defined()) return tensor;
  TORCH_CHECK(tensor.sizes() == shape && tensor.scalar_type() == dtype && tensor.is_cpu(),
              "expected ", dtype, shape, " on the CPU, got ", tensor.scalar_type(), tensor.sizes());
  return tensor.contiguous();
}

// Lays the input out for AMX. The padding rows are multiplied too, but never read back.
Tensor split_for_amx(const Tensor& input, const AmxLayout& layout, int64_t row_multiple) {
  const int64_t count = input.numel() / layout.depth;
  Tensor storage = at::empty({at::round_up(count, row_multiple), layout.terms * layout.stride()},
                             input.options().dtype(at::kBFloat16));
  at::parallel_for(0, count, kGrainElements / layout.depth, [&](int64_t begin, int64_t end) {
    split_rows(input.const_data_ptr(), storage.data_ptr(), layout, {begin, end});
  });
  return storage;
}

}  // namespace

PackedWeight::PackedWeight(const Tensor& weight, at::ScalarType dtype, bool gated)
    : dtype_(dtype),
      gated_(gated),
      columns_(weight.size(0) / (gated ? 2 : 1)),
      width_(panel_shape().width) {
  const bool in_pairs =
      weight.size(-1) % 2 == 0 && (dtype == at::kBFloat16 || weight.scalar_type() == at::kBFloat16);
  TORCH_CHECK(weight.dim() == 2 && (!gated || weight.size(0) % 2 == 0), "cannot pack a weight of ",
              weight.sizes());
  const Tensor source =
      (in_pairs ? weight.to(at::kBFloat16) : weight.to(dtype).to(at::kFloat)).contiguous();
  const int64_t words = source.size(1) / (in_pairs ? 2 : 1);
  const int64_t panels = at::ceil_div(columns_, gated ? width_ / 2 : width_);
  panels_ = source.new_empty({panels, words, width_, in_pairs ? 2 : 1});
  panels_[-1].zero_();
  const auto* const from = static_cast<const uint32_t*>(source.const_data_ptr());
  auto* const to = static_cast<uint32_t*>(panels_.data_ptr());
  // Eight columns at a time, so that the writes fill half a cache line.
  constexpr int64_t kTogether = 8;
  const int64_t count = source.size(0);
  at::parallel_for(0, at::ceil_div(count, kTogether), 8, [&](int64_t begin, int64_t end) {
    std::array<const uint32_t*, kTogether> rows{};
    std::array<uint32_t*, kTogether> targets{};
    for (int64_t first = begin * kTogether; first < end * kTogether; first += kTogether) {
      for (int64_t i = 0; i < kTogether; ++i) {
        const int64_t column = std::min(first + i, count - 1);
        const int64_t place = place_of(column);
        rows[i] = from + column * words;
        targets[i] = to + place / width_ * words * width_ + place % width_;
      }
      for (int64_t word = 0; word < words; ++word) {
        for (int64_t i = 0; i < kTogether; ++i) targets[i][word * width_] = rows[i][word];
      }
    }
  });
}

int64_t PackedWeight::place_of(int64_t column) const {
  if (!gated_) return column;
  const int64_t half = width_ / 2;
  const int64_t output = column % columns_;
  return output / half * width_ + column / columns_ * half + output % half;
}

Tensor PackedWeight::unpacked() const {
  std::vector<int64_t> places(gated_ ? 2 * columns_ : columns_);
  for (int64_t column = 0; column < std::ssize(places); ++column) places[column] = place_of(column);
  return panels_.transpose(1, 2)
      .flatten(2)
      .flatten(0, 1)
      .index_select(0, to_tensor(places))
      .to(dtype_);
}

Tensor PackedWeight::multiply(const Tensor& input, const Tensor& bias,
                              const Tensor& residual) const {
  const PanelShape shape = panel_shape();
  TORCH_CHECK(shape.width == width_, "the weight was packed for other vector instructions");
  const int64_t depth = panels_.size(1) * panels_.size(3);
  at::DimVector sizes(input.sizes());
  sizes.back() = depth;
  Tensor rows = checked(input, sizes, dtype_);
  const bool in_pairs = panels_.size(3) == 2;
  const bool uses_amx = in_pairs && shape.has_amx && depth % kAmxDepthMultiple == 0;
  if (!uses_amx && !(in_pairs && shape.takes_bfloat16)) rows = rows.to(at::kFloat);
  const int64_t count = rows.numel() / depth;
  const AmxLayout layout{depth, dtype_ == at::kBFloat16 ? 1 : kTermsOfFloat};
  if (uses_amx) rows = split_for_amx(rows, layout, shape.rows);
  sizes.back() = columns_;
  Tensor output = at::empty(sizes, input.options());
  const Tensor added =
      checked(residual.defined() ? residual.to(dtype_).expand(sizes) : residual, sizes, dtype_);
  const Tensor offsets = checked(bias, {gated_ ? 2 * columns_ : columns_}, dtype_);
  const Gemm gemm{{panels_.const_data_ptr(), depth, in_pairs, gated_},
                  data_of(rows),
                  uses_amx ? &layout : nullptr,
                  data_of(offsets),
                  data_of(added),
                  output.data_ptr(),
                  columns_,
                  dtype_ == at::kBFloat16};

  if (count == 0) return output;
  const int64_t row_bytes = rows.size(-1) * rows.element_size();
  const int64_t most = std::max(kLeastRows, (uses_amx ? kAmxInputBytes : kInputBytes) / row_bytes);
  const int64_t together = at::ceil_div(count, at::ceil_div(count, most) * shape.rows) * shape.rows;
  const int64_t panels = panels_.size(0);
  share_among_threads(at::ceil_div(count, together) * panels, [&](int64_t i) {
    const int64_t first = i / panels * together;
    multiply_panel(gemm, {first, std::min(count, first + together)}, i % panels);
  });
  return output;
}

Tensor rms_norm(const Tensor& input, const Tensor& weight, double epsilon) {
  const at::ScalarType dtype = input.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kFloat;
  const int64_t width = input.size(-1);
  const Tensor rows = checked(input, input.sizes(), dtype);
  const Tensor factors = checked(weight, {width}, dtype);
  Tensor output = at::empty(input.sizes(), input.options());
  const RmsNorm norm{data_of(rows),
                     data_of(factors),
                     output.data_ptr(),
                     width,
                     static_cast<float>(epsilon),
                     dtype == at::kBFloat16};
  at::parallel_for(0, rows.numel() / width, kGrainElements / width,
                   [&](int64_t begin, int64_t end) { normalize_rows(norm, {begin, end}); });
  return output;
}

}  // namespace kvbench::kernels::cpu
