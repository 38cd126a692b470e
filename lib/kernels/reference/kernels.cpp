#include "kernels/kernels.h"

namespace kvbench::kernels {
namespace {

constexpr int64_t kBlockRows = 256;

// exp(exponent - base), and 0 where both are -infinity.
Tensor exp_relative(const Tensor& exponent, const Tensor& base) {
  return exponent.sub(base).exp().masked_fill(exponent.isneginf(), 0);
}

void attend_block(const Queries& queries, const AttentionCall& call, const QueryRange& block,
                  int64_t head, Attention& state) {
  const HeadSpan span = call.cache.heads[head];
  if (span.length == 0) return;
  const int64_t group = queries.vectors.size(1) / std::ssize(call.cache.heads);
  const auto slots_of = [&](const Tensor& all) { return all.narrow(0, span.start, span.length); };
  const auto rows_of = [&](const Tensor& all) {
    return all.narrow(0, block.first_row, block.rows).narrow(1, head * group, group);
  };

  const Tensor distance = queries.positions.narrow(0, block.first_row, block.rows)
                              .view({-1, 1, 1})
                              .sub(slots_of(call.cache.positions));
  Tensor seen = distance.ge(0);
  if (queries.window > 0) seen = seen.logical_and(distance.lt(queries.window));
  if (block.visible.defined()) seen = seen.logical_and(slots_of(block.visible.flatten()));

  if (const auto& [flags, page_size] = call.pages; flags.defined()) {
    // A key beyond the last page is later than every query.
    const Tensor pages =
        slots_of(call.cache.positions).div(page_size, "floor").clamp_max(flags.size(3) - 1);
    const Tensor own =
        flags[head].narrow(1, block.first_row - call.ranges[0].first_row, block.rows);
    seen = seen.logical_and(own.transpose(0, 1).index_select(2, pages));
  }

  // [rows, group, keys]
  const Tensor logits = rows_of(queries.vectors)
                            .matmul(slots_of(call.cache.keys).to(at::kFloat).t())
                            .mul(queries.scale)
                            .masked_fill(seen.logical_not(), -kInfinity);
  if (call.cache.bias.defined()) logits.add_(slots_of(call.cache.bias));
  const Tensor log_sum_exp = logits.logsumexp(-1);
  const Tensor weights = exp_relative(logits, log_sum_exp.unsqueeze(-1));
  if (call.column_sums.defined()) {
    Tensor normaliser = log_sum_exp;
    if (queries.sink_logits.defined()) {
      normaliser = normaliser.logaddexp(queries.sink_logits.narrow(0, head * group, group));
    }
    slots_of(call.column_sums).add_(exp_relative(logits, normaliser.unsqueeze(-1)).sum(0).t());
  }
  if (state.entropy.defined()) rows_of(state.entropy).copy_(weights.xlogy(weights).sum(-1).neg());

  const Tensor output = weights.matmul(slots_of(call.cache.values).to(at::kFloat));
  merge_attention(rows_of(state.output), rows_of(state.log_sum_exp), output, log_sum_exp);
}

// The lowest value and the step of each row's parts: [rows, parts, 1] twice.
std::pair<Tensor, Tensor> lows_and_steps(const CodeRanges& ranges) {
  // A range of zeros is put first, and every negative id is mapped to it.
  const Tensor table =
      at::cat({ranges.table.new_zeros({1, 2, ranges.table.size(2)}), ranges.table});
  const Tensor ids = upload(ranges.ids.clamp_min(-1).add(1), table.device());
  const Tensor own = table.index_select(0, ids).to(at::kFloat);
  return {own.select(1, 0).unsqueeze(2), own.select(1, 1).unsqueeze(2)};
}

}  // namespace

void merge_attention(const Tensor& output, const Tensor& log_sum_exp, const Tensor& added_output,
                     const Tensor& added_log_sum_exp) {
  const Tensor merged = log_sum_exp.logaddexp(added_log_sum_exp);
  output.mul_(exp_relative(log_sum_exp, merged).unsqueeze(-1))
      .add_(added_output.mul(exp_relative(added_log_sum_exp, merged).unsqueeze(-1)));
  log_sum_exp.copy_(merged);
}

void Kernels::attend(const Queries& queries, std::span<const AttentionCall> calls,
                     Attention& state) const {
  for (const AttentionCall& call : calls) {
    for (const QueryRange& range : call.ranges) {
      for (int64_t done = 0; done < range.rows; done += kBlockRows) {
        const QueryRange block{range.first_row + done, std::min(kBlockRows, range.rows - done),
                               range.visible};
        for (int64_t head = 0; head < std::ssize(call.cache.heads); ++head) {
          attend_block(queries, call, block, head, state);
        }
      }
    }
  }
}

void Kernels::move_rows(std::span<const RowCopy> copies) const {
  // The indices of all copies go to the device together.
  std::vector<int64_t> host;
  for (const RowCopy& copy : copies) {
    host.insert(host.end(), copy.to.begin(), copy.to.end());
    host.insert(host.end(), copy.from.begin(), copy.from.end());
  }
  const Tensor indices = to_tensor(host, copies[0].target.device());
  int64_t used = 0;
  for (const RowCopy& copy : copies) {
    const int64_t count = std::ssize(copy.to);
    const auto next = [&] { return indices.narrow(0, std::exchange(used, used + count), count); };
    const Tensor to = copy.shifts.defined() ? next().add(copy.shifts.flatten()) : next();
    if (copy.source.defined()) {
      copy.target.index_copy_(0, to, copy.source.index_select(0, next()));
    } else {
      std::vector<int64_t> shape = copy.target.sizes().vec();
      shape[0] = count;
      copy.target.index_copy_(0, to, copy.target.new_zeros(shape));
    }
  }
}

Tensor Kernels::rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin) const {
  const int64_t pairs = cos.size(1);
  const Tensor exact = vectors.to(at::kFloat);
  const Tensor low = exact.narrow(2, 0, pairs);
  const Tensor high = exact.narrow(2, pairs, pairs);
  const Tensor cosines = cos.unsqueeze(1);
  const Tensor sines = sin.unsqueeze(1);
  return at::cat({low.mul(cosines).sub(high.mul(sines)), high.mul(cosines).add(low.mul(sines)),
                  exact.slice(2, 2 * pairs)},
                 2)
      .to(vectors.scalar_type());
}

Tensor Kernels::quantize(const Tensor& rows, const CodeRanges& ranges) const {
  const auto [low, step] = lows_and_steps(ranges);
  const Tensor steps = rows.unflatten(1, {low.size(1), -1}).sub(low).div(step).nan_to_num();
  const Tensor codes = steps.round().clamp(0, (1 << ranges.bits) - 1).flatten(1).to(at::kByte);
  const Tensor shifts = at::arange(0, 8, ranges.bits, codes.options());
  return codes.unflatten(1, {-1, 8 / ranges.bits}).bitwise_left_shift(shifts).sum(-1).to(at::kByte);
}

Tensor Kernels::dequantize(const Tensor& codes, const CodeRanges& ranges) const {
  const auto [low, step] = lows_and_steps(ranges);
  const Tensor shifts = at::arange(0, 8, ranges.bits, codes.options());
  const Tensor unpacked =
      codes.unsqueeze(-1).bitwise_right_shift(shifts).bitwise_and((1 << ranges.bits) - 1);
  return unpacked.flatten(1).unflatten(1, {low.size(1), -1}).mul(step).add(low).flatten(1);
}

Tensor Kernels::mark_best(const Tensor& scores, int64_t count) const {
  const Tensor best = scores.argsort(/*stable=*/true, -1, /*descending=*/true).slice(-1, 0, count);
  return scores.new_zeros(scores.sizes(), at::kBool).scatter_(-1, best, true);
}

Tensor Kernels::norms(const Tensor& vectors) const { return vectors.to(at::kFloat).norm(2, -1); }

Tensor Kernels::lag_spreads(const Tensor& vectors, int64_t lag) const {
  const Tensor blocks = vectors.to(at::kFloat).unflatten(1, {-1, lag});
  const Tensor next = blocks.slice(1, 1);
  const Tensor low = next.amin(2, /*keepdim=*/true);
  const Tensor range = next.amax(2, /*keepdim=*/true).sub(low);
  const Tensor scaled = blocks.slice(1, 0, -1).sub(low).div_(range).masked_fill_(range.eq(0), 0);
  return scaled.std(-1, /*unbiased=*/true);
}

}  // namespace kvbench::kernels
