#include "kernels/aten/kernels.h"

#include "kernels/aten/operators.h"
#include "kernels/reference/kernels.h"

namespace kvbench::kernels::aten {
namespace {

void attend_with_bias(const Queries& queries, const Batch& batch, const Attention& state) {
  const PaddedBatch padded(queries, batch);
  const Tensor keys = padded.by_head(batch.joined(&KeyValues::keys));
  const Tensor values = padded.by_head(batch.joined(&KeyValues::values));
  for (const Block& block : padded.blocks()) {
    const auto rows_of = [&](const Tensor& all) { return block.rows_of(batch.rows_of(all)); };
    const Partial part =
        efficient_attention(rows_of(queries.vectors), block.keys_of(keys), block.keys_of(values),
                            padded.mask(block), queries.scale);
    reference::merge(rows_of(state.output), rows_of(state.log_sum_exp), part.output,
                     part.log_sum_exp);
  }
}

// No fused operator gives the weights, so they come from products, a block of rows at a time.
// Each reader has a cache of its own here.
void measure_weights(const Queries& queries, const Batch& batch, bool wants_sums,
                     const Tensor& entropy) {
  const PaddedBatch padded(queries, batch);
  const Tensor keys = padded.by_head(batch.joined(&KeyValues::keys)).to(at::kFloat);
  const Tensor vectors = batch.rows_of(queries.vectors);
  const Tensor sums = keys.new_zeros({keys.size(0), keys.size(1), keys.size(2), vectors.size(3)});
  for (const Block& block : padded.blocks()) {
    const Tensor mask = padded.mask(block).unsqueeze(3);
    // [readers, heads, rows, group, keys]. A row that sees nothing is NaN until it is masked again.
    const Tensor weights = block.rows_of(vectors)
                               .mul(queries.scale)
                               .flatten(2, 3)
                               .matmul(block.keys_of(keys).mT())
                               .unflatten(2, {block.rows, -1})
                               .masked_fill_(mask, -kInfinity)
                               .softmax(4)
                               .masked_fill_(mask, 0);
    if (wants_sums) block.keys_of(sums).add_(weights.sum(2).mT());
    if (!entropy.defined()) continue;
    block.rows_of(batch.rows_of(entropy)).copy_(weights.xlogy(weights).sum(4).neg());
  }
  if (wants_sums) padded.add_column_sums(sums);
}

}  // namespace

// Which operator gives the output never depends on the statistics that are wanted beside it. So a
// cell that wants some cannot change the rounding of the others.
void AtenKernels::attend(const Queries& queries, std::span<const AttentionJob> jobs,
                         Attention& state) const {
  for (const Batch& batch : make_batches(queries, jobs, state.entropy.defined())) {
    bool wants_sums = batch.job().column_sums.defined();
    if (suits_flash(queries, batch)) {
      const Partial part = flash_attention(queries, batch);
      reference::merge(batch.rows_of(state.output), batch.rows_of(state.log_sum_exp), part.output,
                       part.log_sum_exp);
      if (wants_sums && suits_flash_sums(queries, batch)) {
        add_flash_sums(queries, batch, part);
        wants_sums = false;
      }
    } else {
      attend_with_bias(queries, batch, state);
    }
    if (wants_sums || state.entropy.defined()) {
      measure_weights(queries, batch, wants_sums, state.entropy);
    }
  }
}

Tensor AtenKernels::make_view(const Tensor& flags, at::Device device) const {
  return to_tensor(pack_flags(flags), device);
}

}  // namespace kvbench::kernels::aten
