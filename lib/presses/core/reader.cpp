#include "presses/core/reader.h"

#include <algorithm>

namespace kvbench::presses {
namespace {

// Calls visit(position, rows) for the part of each run that lies in [from, until). The rows are its
// keys or values as float32 [heads, count, head_dim], and `position` is that of the first.
template <typename Visit>
void visit_runs(std::span<const EntryRun> runs, Tensor kernels::KeyValues::* field, int64_t from,
                int64_t until, const Visit& visit) {
  for (const auto& [cache, start] : runs) {
    const int64_t first = std::max(from, start);
    const int64_t count = std::min(until, start + cache->longest_head()) - first;
    if (count <= 0) continue;
    visit(first,
          cache->by_head(cache->read().*field).narrow(1, first - start, count).to(at::kFloat));
  }
}

}  // namespace

Tensor Candidates::distances() const {
  const Tensor positions = at::arange(end(), queries.options().dtype(at::kLong));
  return positions.slice(0, first_position).unsqueeze(1).sub(positions);
}

Tensor Candidates::keys(int64_t from, int64_t until) const {
  std::vector<Tensor> parts;
  visit_runs(runs, &kernels::KeyValues::keys, from, until,
             [&](int64_t /*position*/, const Tensor& keys) { parts.push_back(keys); });
  return at::cat(parts, 1);
}

Tensor Candidates::key_products(const Tensor& vectors) const {
  const Tensor flat = vectors.flatten(1, 2);
  const Tensor products = flat.new_zeros({flat.size(0), flat.size(1), end()});
  visit_runs(runs, &kernels::KeyValues::keys, spec.expired_before(first_position), end(),
             [&](int64_t position, const Tensor& keys) {
               products.narrow(2, position, keys.size(1)).copy_(flat.bmm(keys.mT()));
             });
  return products.unflatten(1, {-1, rows()});
}

Tensor Candidates::value_sums(const Tensor& weights) const {
  Tensor sums = queries.new_zeros({queries.size(0), rows(), queries.size(3)});
  visit_runs(runs, &kernels::KeyValues::values, spec.expired_before(first_position), end(),
             [&](int64_t position, const Tensor& values) {
               const Tensor own = weights.narrow(1, position, values.size(1));
               sums.baddbmm_(own.expand({values.size(0), -1, -1}), values);
             });
  return sums;
}

void Candidates::hide_unseen(const Tensor& scores, int64_t page_size) const {
  if (rows() == 1 && last_row_start() == 0) return;
  const auto integers = queries.options().dtype(at::kLong);
  const Tensor own = at::arange(first_position, end(), integers).unsqueeze(1);
  const Tensor starts = at::arange(0, end(), page_size, integers);
  const Tensor unseen = starts.gt(own);
  if (last_row_start() > 0) {
    unseen.logical_or_(starts.add(page_size - 1).le(own.sub(spec.sliding_window)));
  }
  scores.masked_fill_(unseen, -kInfinity);
}

}  // namespace kvbench::presses
