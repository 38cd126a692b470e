#include "kernels/probes.h"

#include <cmath>
#include <numeric>

#include "kernels/kernels.h"

namespace kvbench::kernels {
namespace {

int64_t one_of(Random& random, std::initializer_list<int64_t> choices) {
  return choices.begin()[random.below(std::ssize(choices))];
}

float usual_scale(int64_t head_dim) { return 1 / std::sqrt(static_cast<float>(head_dim)); }

// Most rounds are in bfloat16, the usual type on a GPU.
at::ScalarType dtype_of(int64_t round) { return round % 6 == 3 ? at::kFloat : at::kBFloat16; }

// A slot at a negative position is a gap between two heads.
void fill_cache(Random& random, const Tensor& positions, int64_t head_dim, at::ScalarType dtype,
                KeyValues& cache) {
  const Tensor gaps = positions.lt(0).unsqueeze(1);
  const auto rows = [&](double spread) {
    return random_tensor(random, {gaps.size(0), head_dim}, spread).masked_fill(gaps, NAN).to(dtype);
  };
  cache.keys = rows(3);
  cache.values = rows(1);
  cache.positions = positions;
}

KeyValues dense_cache(Random& random, int64_t tokens, int64_t head_dim, at::ScalarType dtype) {
  KeyValues cache{.heads = {{0, tokens}, {tokens, tokens}}};
  fill_cache(random, at::arange(tokens, at::kInt).repeat({2}), head_dim, dtype, cache);
  return cache;
}

KeyValues ragged_cache(Random& random, int64_t heads, int64_t head_dim) {
  KeyValues cache;
  std::vector<int32_t> positions;
  for (int64_t head = 0; head < heads; ++head) {
    std::vector<int32_t> own(one_of(random, {0, 1, 5, 31, 32, 33, 63, 64, 65, 130, 300}));
    std::iota(own.begin(), own.end(), 0);
    random.shuffle(own);
    cache.heads.push_back({std::ssize(positions), std::ssize(own)});
    positions.insert(positions.end(), own.begin(), own.end());
    positions.push_back(-1);
  }
  const at::ScalarType dtype = random.below(2) == 0 ? at::kBFloat16 : at::kFloat;
  fill_cache(random, to_tensor(positions), head_dim, dtype, cache);
  return cache;
}

}  // namespace

AttentionProbe ragged_probe(Random& random, int64_t head_dim, int64_t group) {
  const int64_t heads = 1 + random.below(3);
  const bool is_decode_step = random.below(3) == 0;
  AttentionProbe probe;
  std::vector<int32_t> positions;
  for (int64_t calls = 1 + random.below(2); calls > 0; --calls) {
    AttentionCall& call = probe.calls.emplace_back(ragged_cache(random, heads, head_dim));
    for (int64_t ranges = is_decode_step ? 1 : 1 + random.below(3); ranges > 0; --ranges) {
      QueryRange& range = call.ranges.emplace_back(
          std::ssize(positions), is_decode_step ? 1 : one_of(random, {1, 1, 2, 7, 33, 70}));
      if (random.below(2) == 0) {
        range.visible = random_tensor(random, call.cache.positions.sizes()).gt(0.3);
      }
      positions.resize(positions.size() + range.rows);
      std::iota(positions.end() - range.rows, positions.end(), random.below(300));
    }
  }
  probe.queries = {random_tensor(random, {std::ssize(positions), heads * group, head_dim}, 3),
                   to_tensor(positions), usual_scale(head_dim), one_of(random, {0, 0, 0, 40})};
  return probe;
}

AttentionProbe prefill_probe(Random& random, int64_t head_dim, int64_t group, int64_t round) {
  const int64_t tokens = std::array{129, 65, 31, 70, 2, 1, 33}.at(round % 7);
  const KeyValues cache = dense_cache(random, tokens, head_dim, dtype_of(round));
  const Tensor vectors = random_tensor(random, {tokens, 2 * group, head_dim}, 3);
  return {{vectors.to(cache.keys.scalar_type()).to(at::kFloat), at::arange(tokens, at::kInt),
           usual_scale(head_dim), round % 2 * 24},
          {{.cache = cache, .ranges = {{0, tokens}}, .order = KeyOrder::kPrefill}}};
}

AttentionProbe shared_probe(Random& random, int64_t head_dim, int64_t group, int64_t round) {
  // These lengths fall on and beside the multiples of 512 at which ATen's route splits the keys.
  const int64_t tokens = std::array{1100, 77, 130, 1024, 1031}.at(round % 5);
  const int64_t rows = std::array{1, 5, 3, 1}.at(round % 4);
  AttentionCall call{.cache = dense_cache(random, tokens, head_dim, dtype_of(round)),
                     .order = KeyOrder::kEarlier};
  const Tensor& positions = call.cache.positions;
  const Tensor some = random_tensor(random, positions.sizes()).gt(0.3);
  call.ranges = {{0, rows, some.logical_and(positions.ge(tokens / 2))},
                 {rows, rows},
                 {2 * rows, rows, positions.lt(0)}};
  return {{random_tensor(random, {3 * rows, 2 * group, head_dim}, 3),
           at::arange(tokens, tokens + rows, at::kInt).repeat({3}), usual_scale(head_dim),
           round % 3 == 2 ? tokens / 3 : 0},
          {call}};
}

AttentionProbe private_probe(Random& random, int64_t head_dim, int64_t group, int64_t round) {
  constexpr int32_t kEnd = 400;  // the position after the last row's
  struct Form {
    KeyOrder order;
    int64_t rows;
    int64_t window;
    int64_t spare;
  };
  using enum KeyOrder;
  const std::vector<Form> forms{{kLatest, 1, 0, 9},  {kLatest, 7, 24, 0}, {kEarlier, 1, 0, 0},
                                {kEarlier, 3, 0, 0}, {kLatest, 1, 24, 4}, {kLatest, 7, 0, 0},
                                {kEarlier, 1, 24, 0}};
  const Form form = forms.at(round % 7);
  const bool is_latest = form.order == KeyOrder::kLatest;
  // This imitates a CUDA graph's third step, which fills the third spare slot.
  const Tensor step = form.spare > 0 ? at::full({1}, 2, at::kLong) : Tensor();
  AttentionProbe probe;
  for (int64_t call = 0; call < 3; ++call) {
    KeyValues cache;
    std::vector<int32_t> positions;
    for (const int64_t least : {0, 1}) {
      const int64_t filled =
          least * one_of(random, {1, 31, 64, 300}) + (is_latest ? form.rows + 2 : 0);
      const int64_t start = std::ssize(positions);
      positions.resize(start + filled);
      std::iota(positions.begin() + start, positions.end(),
                kEnd - filled - (is_latest ? 0 : form.rows));
      if (form.spare > 0) positions.resize(positions.size() + form.spare - 3, 2 * kEnd);
      cache.heads.push_back({start, std::ssize(positions) - start});
      positions.push_back(-1);
    }
    fill_cache(random, to_tensor(positions), head_dim, dtype_of(round), cache);
    probe.calls.push_back(
        {cache, {{call * form.rows, form.rows}}, {}, form.order, form.spare, step});
  }
  probe.queries = {random_tensor(random, {3 * form.rows, 2 * group, head_dim}, 3),
                   at::arange(kEnd - form.rows, kEnd, at::kInt).repeat({3}), usual_scale(head_dim),
                   form.window};
  return probe;
}

AttentionProbe with_bias(Random& random, AttentionProbe probe) {
  for (AttentionCall& call : probe.calls) {
    // ATen rounds a bias to the type of the keys.
    call.cache.bias = random_tensor(random, call.cache.positions.sizes(), 3)
                          .to(call.cache.keys.scalar_type())
                          .to(at::kFloat);
  }
  return probe;
}

ProbeResult run_probe(const Kernels& kernels, AttentionProbe probe, const ProbeRun& run) {
  const auto send = [&](Tensor& tensor) { tensor = upload(tensor, run.device); };
  Queries& queries = probe.queries;
  send(queries.vectors);
  send(queries.positions);
  if (queries.sink_logits.defined()) send(queries.sink_logits);
  Tensor step = probe.calls[0].step;
  if (step.defined()) send(step);
  std::vector<Tensor> sums{queries.vectors.new_zeros({0})};
  for (AttentionCall& call : probe.calls) {
    for (Tensor* tensor : {&call.cache.keys, &call.cache.values, &call.cache.positions})
      send(*tensor);
    for (Tensor* tensor : {&call.cache.bias, &call.pages.flags}) {
      if (tensor->defined()) send(*tensor);
    }
    call.step = step;
    for (QueryRange& range : call.ranges) {
      if (range.visible.defined()) range.visible = make_mask(range.visible, run.device);
    }
    if (!run.column_sums) continue;
    const int64_t group = queries.vectors.size(1) / std::ssize(call.cache.heads);
    call.column_sums = queries.vectors.new_zeros({call.cache.keys.size(0), group});
    sums.push_back(call.column_sums.view(-1));
  }
  Attention attention(queries, run.entropy);
  kernels.attend(queries, probe.calls, attention);
  for (int64_t repeat = 1; repeat < run.repeats; ++repeat) {
    for (AttentionCall& call : probe.calls) call.cache.keys = call.cache.keys.neg();
    kernels.attend(queries, probe.calls, attention);
  }
  return {attention, at::cat(sums)};
}

}  // namespace kvbench::kernels
