#include "kernels/cpu/packed_weight.h"

#include <ATen/ceil_div.h>

#include <numeric>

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
Tensor split_for_amx(const Tensor& input, const AmxLayout& layout, int64_t padding) {
  const int64_t count = input.numel() / layout.depth;
  Tensor storage = at::empty({count + padding, layout.terms * layout.stride()},
                             input.options().dtype(at::kBFloat16));
  at::parallel_for(0, count, kGrainElements / layout.depth, [&](int64_t begin, int64_t end) {
    split_rows(input.const_data_ptr(), storage.data_ptr(), layout, {begin, end});
  });
  return storage;
}

// Some rows of the input, and the matrix of the stack that multiplies them.
struct RowChunk {
  int64_t matrix;
  Range rows;
};

// Cuts each matrix's rows into equal chunks of about `most`, in multiples of `multiple`.
c10::SmallVector<RowChunk> chunks_of_rows(std::span<const int64_t> counts, int64_t most,
                                          int64_t multiple) {
  c10::SmallVector<RowChunk> chunks;
  int64_t end = 0;
  for (int64_t matrix = 0; matrix < std::ssize(counts); ++matrix) {
    const int64_t count = counts[matrix];
    if (count == 0) continue;
    const int64_t together = at::ceil_div(count, at::ceil_div(count, most) * multiple) * multiple;
    end += count;
    for (int64_t first = end - count; first < end; first += together) {
      chunks.push_back({matrix, {first, std::min(end, first + together)}});
    }
  }
  return chunks;
}

}  // namespace

PackedWeight::PackedWeight(const Tensor& weight, at::ScalarType dtype, bool gated, float gate_limit)
    : dtype_(dtype),
      gated_(gated),
      gate_limit_(gate_limit),
      columns_(weight.size(-2) / (gated ? 2 : 1)),
      width_(panel_shape().width) {
  const bool in_pairs =
      weight.size(-1) % 2 == 0 && (dtype == at::kBFloat16 || weight.scalar_type() == at::kBFloat16);
  TORCH_CHECK(weight.dim() <= 3 && (!gated || weight.size(-2) % 2 == 0), "cannot pack a weight of ",
              weight.sizes());
  const Tensor stack = weight.dim() == 2 ? weight.unsqueeze(0) : weight;
  const int64_t in_word = in_pairs ? 2 : 1;
  const int64_t panels = at::ceil_div(columns_, gated ? width_ / 2 : width_);
  panels_ = at::empty({stack.size(0), panels, stack.size(2) / in_word, width_, in_word},
                      in_pairs ? at::kBFloat16 : at::kFloat);
  for (int64_t i = 0; i < matrices(); ++i) {
    pack(in_pairs ? stack[i] : stack[i].to(dtype), panels_[i]);
  }
}

void PackedWeight::pack(const Tensor& matrix, const Tensor& panels) const {
  const Tensor source = matrix.to(panels.scalar_type()).contiguous();
  const int64_t words = panels.size(1);
  panels[-1].zero_();
  const auto* const from = static_cast<const uint32_t*>(source.const_data_ptr());
  auto* const to = static_cast<uint32_t*>(panels.data_ptr());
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
  const Tensor stack = panels_.transpose(2, 3).flatten(3).flatten(1, 2);
  return stack.index_select(1, to_tensor(places)).squeeze(0).to(dtype_);
}

Tensor PackedWeight::multiply(const Tensor& input, const Tensor& bias, const Tensor& residual,
                              std::span<const int64_t> counts) const {
  const PanelShape shape = panel_shape();
  TORCH_CHECK(shape.width == width_, "the weight was packed for other vector instructions");
  const int64_t depth = panels_.size(2) * panels_.size(4);
  at::DimVector sizes(input.sizes());
  sizes.back() = depth;
  Tensor rows = checked(input, sizes, dtype_);
  const bool in_pairs = panels_.size(4) == 2;
  const bool uses_amx = in_pairs && shape.has_amx && depth % kAmxDepthMultiple == 0;
  if (!uses_amx && !(in_pairs && shape.takes_bfloat16)) rows = rows.to(at::kFloat);
  const int64_t count = rows.numel() / depth;
  const int64_t biases = gated_ ? 2 * columns_ : columns_;
  const Tensor offsets = counts.empty() ? checked(bias, {biases}, dtype_)
                                        : checked(bias, {matrices(), biases}, dtype_);
  if (counts.empty()) counts = {&count, 1};
  TORCH_CHECK(
      std::ssize(counts) == matrices() && std::reduce(counts.begin(), counts.end()) == count,
      "the rows do not match the stack's matrices");
  const AmxLayout layout{depth, dtype_ == at::kBFloat16 ? 1 : kTermsOfFloat};
  if (uses_amx) rows = split_for_amx(rows, layout, shape.rows);
  sizes.back() = columns_;
  Tensor output = at::empty(sizes, input.options());
  const Tensor added =
      checked(residual.defined() ? residual.to(dtype_).expand(sizes) : residual, sizes, dtype_);
  const Gemm gemm{{panels_.const_data_ptr(), depth, in_pairs, gated_, gate_limit_},
                  data_of(rows),
                  uses_amx ? &layout : nullptr,
                  data_of(offsets),
                  data_of(added),
                  output.data_ptr(),
                  columns_,
                  dtype_ == at::kBFloat16};

  const int64_t row_bytes = rows.size(-1) * rows.element_size();
  const int64_t most = std::max(kLeastRows, (uses_amx ? kAmxInputBytes : kInputBytes) / row_bytes);
  const auto chunks = chunks_of_rows(counts, most, shape.rows);
  const int64_t panels = panels_.size(1);
  const int64_t matrix_bytes = panels_.stride(0) * panels_.element_size();
  const int64_t bias_bytes = offsets.defined() ? biases * offsets.element_size() : 0;
  share_among_threads(std::ssize(chunks) * panels, [&](int64_t i) {
    const RowChunk& chunk = chunks[i / panels];
    Gemm own = gemm;
    own.weights.data = static_cast<const char*>(gemm.weights.data) + chunk.matrix * matrix_bytes;
    own.bias = static_cast<const char*>(gemm.bias) + chunk.matrix * bias_bytes;
    multiply_panel(own, chunk.rows, i % panels);
  });
  return output;
}

Tensor mix_experts(const Experts& experts, const Tensor& input, const Tensor& choices,
                   const Tensor& shares) {
  const int64_t count = input.size(0);
  const int64_t chosen = choices.size(1);
  const Tensor ids = checked(choices, {count, chosen}, at::kLong);
  const Tensor factors = checked(shares, {count, chosen}, at::kFloat);
  const std::span expert_of(ids.const_data_ptr<int64_t>(), ids.numel());

  // The choices are sorted by expert, so that each expert multiplies all its rows at once.
  std::vector<int64_t> counts(experts.down.matrices());
  for (const int64_t expert : expert_of) ++counts.at(expert);
  std::vector<int64_t> next(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), int64_t{0});
  std::vector<int64_t> places(expert_of.size());
  std::vector<int64_t> rows(expert_of.size());
  for (int64_t choice = 0; choice < std::ssize(places); ++choice) {
    places[choice] = next[expert_of[choice]]++;
    rows[places[choice]] = choice / chosen;
  }
  const Tensor inner = experts.gate_up.multiply(input.index_select(0, to_tensor(rows)),
                                                experts.gate_up_bias, {}, counts);
  const Tensor outputs = experts.down.multiply(inner, experts.down_bias, {}, counts).to(at::kFloat);

  const int64_t width = outputs.size(1);
  const Tensor sums = outputs.new_zeros({count, width});
  at::parallel_for(0, count, kGrainElements / width / chosen, [&](int64_t begin, int64_t end) {
    for (int64_t choice = begin * chosen; choice < end * chosen; ++choice) {
      const float share = factors.const_data_ptr<float>()[choice];
      const float* const from = outputs.const_data_ptr<float>() + places[choice] * width;
      float* const to = sums.data_ptr<float>() + choice / chosen * width;
      for (int64_t c = 0; c < width; ++c) to[c] += share * from[c];
    }
  });
  return sums.to(input.scalar_type());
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
