#include "kernels/cuda/kernels.h"

namespace kvbench::kernels::cuda {
namespace {

Tensor with_adjacent_channels(const Tensor& vectors) {
  return vectors.stride(2) == 1 ? vectors : vectors.contiguous();
}

StridedRows rows_of(const Tensor& vectors) {
  const bool bfloat16 = vectors.scalar_type() == at::kBFloat16;
  TORCH_CHECK(bfloat16 || vectors.scalar_type() == at::kFloat, "unsupported type of vectors");
  return {vectors.const_data_ptr(), vectors.size(0),   vectors.size(1), vectors.size(2),
          vectors.stride(0),        vectors.stride(1), bfloat16};
}

void convert(void (*launch)(const CodesLaunch&, Stream), const Tensor& values, const Tensor& codes,
             const CodeRanges& ranges, Stream stream) {
  const Tensor ids = upload(ranges.ids, codes.device());
  const Tensor table = ranges.table.to(at::kFloat).contiguous();
  launch({values.data_ptr<float>(), codes.data_ptr<uint8_t>(), ids.data_ptr<int32_t>(),
          table.data_ptr<float>(), values.size(0), values.size(1), table.size(2),
          static_cast<int32_t>(ranges.bits)},
         stream);
}

}  // namespace

void CudaKernels::move_rows(std::span<const RowCopy> copies) const {
  const std::vector<RowMove> moves = addresses_of(copies);
  const Tensor table = to_bytes(std::span(moves), copies[0].target.device());
  launch_moves(static_cast<const RowMove*>(table.const_data_ptr()), std::ssize(moves), stream_());
}

Tensor CudaKernels::draw_tokens(const Tensor& logits, const Tensor& best,
                                std::span<const Draw> draws) const {
  const Tensor table = to_bytes(draws, logits.device());
  Tensor tokens = best.new_empty({std::ssize(draws)});
  launch_draws({logits.data_ptr<float>(), logits.size(1), best.data_ptr<int64_t>(),
                static_cast<const Draw*>(table.const_data_ptr()), std::ssize(draws),
                tokens.data_ptr<int64_t>()},
               stream_());
  return tokens;
}

Tensor CudaKernels::rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin) const {
  const Tensor source = with_adjacent_channels(vectors);
  const Tensor cosines = cos.contiguous();
  const Tensor sines = sin.contiguous();
  Tensor rotated = at::empty(vectors.sizes(), vectors.options());
  launch_rotate({rows_of(source), cosines.data_ptr<float>(), sines.data_ptr<float>(), cos.size(1),
                 rotated.data_ptr()},
                stream_());
  return rotated;
}

Tensor CudaKernels::quantize(const Tensor& rows, const CodeRanges& ranges) const {
  Tensor codes = rows.new_empty({rows.size(0), rows.size(1) * ranges.bits / 8}, at::kByte);
  convert(launch_quantize, rows.contiguous(), codes, ranges, stream_());
  return codes;
}

Tensor CudaKernels::dequantize(const Tensor& codes, const CodeRanges& ranges) const {
  Tensor rows = codes.new_empty({codes.size(0), codes.size(1) * 8 / ranges.bits}, at::kFloat);
  convert(launch_dequantize, rows, codes.contiguous(), ranges, stream_());
  return rows;
}

Tensor CudaKernels::norms(const Tensor& vectors) const {
  const Tensor source = with_adjacent_channels(vectors);
  Tensor scores = vectors.new_empty({vectors.size(0), vectors.size(1)}, at::kFloat);
  launch_norms({rows_of(source), 0, scores.data_ptr<float>()}, stream_());
  return scores;
}

Tensor CudaKernels::lag_spreads(const Tensor& vectors, int64_t lag) const {
  const Tensor source = with_adjacent_channels(vectors);
  Tensor scores = vectors.new_empty({vectors.size(0), vectors.size(1) / lag - 1, lag}, at::kFloat);
  launch_lag_spreads({rows_of(source), lag, scores.data_ptr<float>()}, stream_());
  return scores;
}

}  // namespace kvbench::kernels::cuda
