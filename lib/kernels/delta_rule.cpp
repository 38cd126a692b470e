#include "kernels/delta_rule.h"

#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/silu.h>

#include <cmath>

#include "kernels/cpu/delta_head.h"
#include "kernels/cpu/threads.h"

namespace kvbench::kernels {
namespace {

constexpr int64_t kDeltaChunk = 128;

// Each operand becomes [sequences, value heads, rows, width], with a width of 1 for the numbers.
DeltaOperands by_value_head(const DeltaOperands& operands) {
  const int64_t group = operands.values.size(2) / operands.keys.size(2);
  const auto repeated = [&](const Tensor& by_key_head) {
    return by_key_head.transpose(1, 2).unsqueeze(2).expand({-1, -1, group, -1, -1}).flatten(1, 2);
  };
  return {repeated(operands.queries), repeated(operands.keys), operands.values.transpose(1, 2),
          operands.log_decays.mT().unsqueeze(3), operands.rates.mT().unsqueeze(3)};
}

// Calls `step` with each run of `size` rows. It changes the matrices in place, and gives outputs.
template <typename Step>
Tensor in_runs_of(int64_t size, const DeltaOperands& operands, std::span<Tensor> matrices,
                  const Step& step) {
  const DeltaOperands all = by_value_head(operands);
  const Tensor state = at::stack({matrices.data(), matrices.size()});
  std::vector<Tensor> outputs;
  for (int64_t first = 0; first < all.keys.size(2); first += size) {
    const auto run = [&](const Tensor& rows) { return rows.slice(2, first, first + size); };
    outputs.push_back(step(
        {run(all.queries), run(all.keys), run(all.values), run(all.log_decays), run(all.rates)},
        state));
  }
  std::ranges::copy(state.unbind(), matrices.begin());
  return at::cat(outputs, 2).transpose(1, 2);
}

Tensor fastest_delta(const DeltaOperands& operands, std::span<Tensor> matrices) {
#ifdef KVBENCH_HIGHWAY
  if (operands.keys.is_cpu()) return delta_on_cpu(operands, matrices);
#endif
  return (operands.keys.size(1) == 1 ? delta_by_token : delta_by_chunk)(operands, matrices);
}

// inputs [sequences, rows, channels] -> float32 of that shape. It advances the last inputs.
Tensor convolve(const Tensor& inputs, const Tensor& filters, std::span<const DeltaSpan> spans) {
  const int64_t rows = inputs.size(1);
  std::vector<Tensor> earlier;
  for (const DeltaSpan& span : spans) earlier.push_back(span.state->last_inputs);
  const Tensor padded = at::cat({at::stack(earlier), inputs}, 1);
  const std::vector<Tensor> latest = padded.slice(1, rows).clone().unbind();
  for (size_t i = 0; i < spans.size(); ++i) spans[i].state->last_inputs = latest[i];

  const Tensor exact = padded.to(at::kFloat);
  const std::vector<Tensor> taps = filters.to(at::kFloat).unbind();
  Tensor sum = exact.narrow(1, 0, rows).mul(taps[0]);
  for (int64_t tap = 1; tap < std::ssize(taps); ++tap) {
    sum.addcmul_(exact.narrow(1, tap, rows), taps[tap]);
  }
  return at::silu_(sum);
}

// Serves spans of equal length, which start at the row `first`.
Tensor advance_together(const DeltaRows& rows, int64_t first, const Tensor& filters,
                        std::span<const DeltaSpan> spans) {
  const auto own = [&](const Tensor& all) {
    return all.narrow(0, first, std::ssize(spans) * spans[0].rows)
        .unflatten(0, {-1, spans[0].rows});
  };
  std::vector<Tensor> matrices;
  for (const DeltaSpan& span : spans) matrices.push_back(span.state->matrices);
  const int64_t heads = matrices[0].size(0);
  const int64_t key_dim = matrices[0].size(1);
  const int64_t first_value = filters.size(1) - heads * matrices[0].size(2);

  const Tensor mixed = convolve(own(rows.inputs), filters, spans);
  // Queries and keys get length 1, with the epsilon of transformers.
  constexpr double kEpsilon = 1e-6;
  const Tensor both = mixed.slice(2, 0, first_value).unflatten(2, {2, -1, key_dim});
  both.mul_(both.norm(2, -1, /*keepdim=*/true).square_().add_(kEpsilon).rsqrt_());
  const Tensor outputs =
      fastest_delta({.queries = both.select(2, 0).div_(std::sqrt(key_dim)),
                     .keys = both.select(2, 1),
                     .values = mixed.slice(2, first_value).unflatten(2, {heads, -1}),
                     .log_decays = own(rows.log_decays),
                     .rates = own(rows.rates)},
                    matrices);
  for (size_t i = 0; i < spans.size(); ++i) spans[i].state->matrices = matrices[i];
  return outputs.flatten(0, 1);
}

}  // namespace

Tensor delta_by_token(const DeltaOperands& operands, std::span<Tensor> matrices) {
  return in_runs_of(1, operands, matrices, [](const DeltaOperands& token, const Tensor& state) {
    state.mul_(token.log_decays.exp());
    state.addcmul_(token.keys.mT(), token.values.sub(token.keys.matmul(state)).mul_(token.rates));
    return token.queries.matmul(state);
  });
}

// A token adds k u' to the matrix, where u depends linearly on the u of the tokens before it. So
// all u of a chunk are the solution of one triangular system.
Tensor delta_by_chunk(const DeltaOperands& operands, std::span<Tensor> matrices) {
  return in_runs_of(
      kDeltaChunk, operands, matrices, [](const DeltaOperands& chunk, const Tensor& state) {
        // In float32, the difference of two long sums would lose the small decays.
        const Tensor total = chunk.log_decays.cumsum(2, at::kDouble);
        const Tensor since_start = total.to(at::kFloat).exp_();
        // At [t, s] this is the decay from token s to token t, and 0 if s is later.
        const Tensor between = total.sub(total.mT()).to(at::kFloat).tril_().exp_().tril_();
        const Tensor system = chunk.keys.matmul(chunk.keys.mT()).mul_(between).mul_(chunk.rates);
        const Tensor errors = chunk.values.sub(chunk.keys.matmul(state).mul_(since_start));
        const Tensor updates =
            at::linalg_solve_triangular(system, errors.mul_(chunk.rates), /*upper=*/false,
                                        /*left=*/true, /*unitriangular=*/true);
        Tensor outputs = chunk.queries.matmul(state).mul_(since_start);
        outputs.add_(chunk.queries.matmul(chunk.keys.mT()).mul_(between).matmul(updates));
        state.mul_(since_start.slice(2, -1))
            .add_(chunk.keys.mT().mul(between.slice(2, -1)).matmul(updates));
        return outputs;
      });
}

#ifdef KVBENCH_HIGHWAY
Tensor delta_on_cpu(const DeltaOperands& operands, std::span<Tensor> matrices) {
  const auto& [queries, keys, values, log_decays, rates] = operands;
  const int64_t heads = values.size(2);
  const int64_t group = heads / keys.size(2);
  const int64_t key_dim = keys.size(3);
  const int64_t value_dim = values.size(3);
  TORCH_CHECK(queries.stride(3) == 1 && keys.stride(3) == 1 && values.stride(3) == 1 &&
                  heads == group * keys.size(2) && log_decays.size(2) == heads &&
                  rates.size(2) == heads,
              "the operands of the delta rule do not fit each other");
  Tensor outputs = at::empty(values.sizes(), values.options());
  std::vector<Tensor> before;
  std::vector<cpu::DeltaHead> work;
  for (int64_t sequence = 0; sequence < std::ssize(matrices); ++sequence) {
    Tensor& after = matrices[sequence];
    before.push_back(after.view({heads, key_dim, value_dim}).contiguous());
    after = at::empty_like(before.back());
    const auto rows_of = [&](const Tensor& all, int64_t head) {
      return cpu::HeadRows{all.data_ptr<float>() + sequence * all.stride(0) + head * all.stride(2),
                           all.stride(1)};
    };
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t offset = head * key_dim * value_dim;
      work.push_back({values.size(1), key_dim, value_dim, rows_of(queries, head / group),
                      rows_of(keys, head / group), rows_of(values, head), rows_of(log_decays, head),
                      rows_of(rates, head), rows_of(outputs, head),
                      before.back().data_ptr<float>() + offset, after.data_ptr<float>() + offset});
    }
  }
  cpu::share_among_threads(std::ssize(work), [&](int64_t i) { cpu::advance_head(work[i]); });
  return outputs;
}
#endif

Tensor delta_rule(const DeltaRows& rows, const Tensor& filters, std::span<const DeltaSpan> spans) {
  std::vector<Tensor> outputs;
  for (int64_t first = 0; !spans.empty(); first += outputs.back().size(0)) {
    size_t count = 1;
    while (count < spans.size() && spans[count].rows == spans[0].rows) ++count;
    outputs.push_back(advance_together(rows, first, filters, spans.first(count)));
    spans = spans.subspan(count);
  }
  return outputs.size() == 1 ? outputs[0] : at::cat(outputs);
}

}  // namespace kvbench::kernels
