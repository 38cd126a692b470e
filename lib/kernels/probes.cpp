#include "kernels/probes.h"

#include <cmath>
#include <numeric>

#include "kernels/kernels.h"

namespace kvbench {
namespace {

int64_t one_of(Random& random, std::initializer_list<int64_t> choices) {
  return choices.begin()[random.below(std::ssize(choices))];
}

float usual_scale(int64_t head_dim) { return 1 / std::sqrt(static_cast<float>(head_dim)); }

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
  cache.positions = to_tensor(positions);
  const at::ScalarType dtype = random.below(2) == 0 ? at::kBFloat16 : at::kFloat;
  const auto rows = [&](double spread) {
    const Tensor gaps = cache.positions.lt(0).unsqueeze(1);
    return random_tensor(random, {gaps.size(0), head_dim}, spread).masked_fill(gaps, NAN).to(dtype);
  };
  cache.keys = rows(3);
  cache.values = rows(1);
  return cache;
}

}  // namespace

AttentionProbe ragged_probe(Random& random, int64_t head_dim, int64_t group) {
  const int64_t heads = 1 + random.below(3);
  const bool is_decode_step = random.below(3) == 0;
  AttentionProbe probe;
  std::vector<int32_t> positions;
  for (int64_t jobs = 1 + random.below(2); jobs > 0; --jobs) {
    AttentionJob& job = probe.jobs.emplace_back(ragged_cache(random, heads, head_dim));
    for (int64_t readers = is_decode_step ? 1 : 1 + random.below(3); readers > 0; --readers) {
      Reader& reader = job.readers.emplace_back(
          std::ssize(positions), is_decode_step ? 1 : one_of(random, {1, 1, 2, 7, 33, 70}));
      if (random.below(2) == 0) {
        reader.visible = random_tensor(random, job.cache.positions.sizes()).gt(0.3);
      }
      positions.resize(positions.size() + reader.rows);
      std::iota(positions.end() - reader.rows, positions.end(), random.below(300));
    }
  }
  probe.queries = {random_tensor(random, {std::ssize(positions), heads * group, head_dim}, 3),
                   to_tensor(positions), usual_scale(head_dim), one_of(random, {0, 0, 0, 40})};
  return probe;
}

AttentionProbe prefill_probe(Random& random, int64_t head_dim, int64_t group) {
  const int64_t tokens = one_of(random, {1, 2, 31, 65, 129});
  const auto rows = [&](int64_t heads, double spread) {
    return random_tensor(random, {heads, tokens, head_dim}, spread).to(at::kBFloat16);
  };
  const Tensor positions = at::arange(tokens, at::kInt);
  const Tensor keys = rows(2, 3);
  const Tensor values = rows(2, 1);
  return {{rows(2 * group, 3).transpose(0, 1).contiguous().to(at::kFloat), positions,
           usual_scale(head_dim)},
          {{KeyValues::dense(keys, values, positions), {{0, tokens}}, {}, /*is_prefill=*/true}}};
}

ProbeResult run_probe(const Kernels& kernels, AttentionProbe probe, const ProbeRun& run) {
  const auto send = [&](Tensor& tensor) { tensor = upload(tensor, run.device); };
  Queries& queries = probe.queries;
  send(queries.vectors);
  send(queries.positions);
  std::vector<Tensor> sums{queries.vectors.new_zeros({0})};
  for (AttentionJob& job : probe.jobs) {
    for (Tensor* tensor : {&job.cache.keys, &job.cache.values, &job.cache.positions}) send(*tensor);
    for (Reader& reader : job.readers) {
      if (reader.visible.defined()) reader.visible = kernels.make_view(reader.visible, run.device);
    }
    if (!run.column_sums) continue;
    const int64_t group = queries.vectors.size(1) / std::ssize(job.cache.heads);
    job.column_sums = queries.vectors.new_zeros({job.cache.keys.size(0), group});
    sums.push_back(job.column_sums.view(-1));
  }
  Attention attention(queries, run.entropy);
  kernels.attend(queries, probe.jobs, attention);
  for (int64_t call = 1; call < run.calls; ++call) {
    for (AttentionJob& job : probe.jobs) job.cache.keys = job.cache.keys.neg();
    kernels.attend(queries, probe.jobs, attention);
  }
  return {attention, at::cat(sums)};
}

}  // namespace kvbench
