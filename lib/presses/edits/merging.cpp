#include <ATen/ops/bmm.h>

#include "kernels/rows.h"
#include "presses/core/statistics.h"
#include "presses/core/subsets.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

constexpr int64_t kKeysAtOnce = 256;

struct Merging : Press {
  ScorerPtr press;
  double similarity_threshold = 0;
  double merge_fraction = 1;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer that chooses the entries.");
    params.add("similarity_threshold", similarity_threshold, kUnitInterval,
               "The least cosine between two keys whose values merge.");
    params.add("merge_fraction", merge_fraction, kUnitInterval,
               "The share of the evicted entries that may merge, taking the most similar first. It "
               "must be above 0.");
  }

  void validate() const override {
    if (merge_fraction == 0) throw InputError("merge_fraction must be above 0");
  }

  // For each of the keys: its largest cosine with one of `others`, and that one's index.
  static std::pair<Tensor, Tensor> nearest(const Tensor& keys, const Tensor& others) {
    std::vector<Tensor> cosines = keys.split(kKeysAtOnce, 1);
    std::vector<Tensor> indices(cosines.size());
    // The heap does not reliably reuse a freed block between small results, so all share this one.
    Tensor block = keys.new_empty({0});
    for (size_t i = 0; i < cosines.size(); ++i) {
      block.resize_({0});
      std::tie(cosines[i], indices[i]) = at::bmm_out(block, cosines[i], others.mT()).max(-1);
    }
    return {at::cat(cosines, 1), at::cat(indices, 1)};
  }

  [[nodiscard]] Tensor accepted(const Tensor& cosines) const {
    Tensor is_near = cosines.ge(similarity_threshold);
    if (merge_fraction == 1) return is_near;
    const Tensor bar = cosines.where(is_near, -kInfinity).quantile(1 - merge_fraction, 1, true);
    return is_near.logical_and(cosines.lt(bar).logical_not());  // A bar of NaN excludes none.
  }

  void merge(Entries& entries, const Tensor& kept) const {
    const auto count = kept[0].sum().item<int64_t>();
    if (count == kept.size(1)) return;
    const Tensor staying = indices_of(kept, count);
    const Tensor leaving = indices_of(kept.logical_not(), kept.size(1) - count);
    const Tensor keys = unit(entries.keys.to(at::kFloat), 1e-6);
    const auto [cosines, matches] = nearest(subset_of(keys, leaving), subset_of(keys, staying));
    const Tensor targets = staying.gather(1, matches);

    const Tensor sums = entries.values.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
    const Tensor lengths = sums.norm(2, -1);
    const Tensor own = lengths.gather(1, leaving);
    const Tensor weights =
        cosines.mul(accepted(cosines)).mul(own).div(own.add(lengths.gather(1, targets)).add(1e-6));
    const Tensor added = subset_of(sums, leaving).mul(weights.unsqueeze(2));
    const Tensor totals = lengths.new_ones(lengths.sizes());
    for (int64_t head = 0; head < kept.size(0); ++head) {
      kernels::add_rows(sums[head], targets[head], added[head]);
      kernels::add_rows(totals[head], targets[head], weights[head]);
    }
    entries.values = sums.div_(totals.unsqueeze(2)).to(entries.values.scalar_type());
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = press->select(layer, budget);
    if (budget.kept(layer.tokens()) == layer.tokens()) return selection;
    selection.edits = {std::bind_front(&Merging::merge, this)};
    return selection;
  }
};

const RegisterPress<Merging> kMerging{
    {.name = "merging",
     .summary = "Folds each evicted value into that of the kept token with the nearest key.",
     .source = "kvpress's MergingPress, after arXiv 2210.09461 and 2406.13035",
     .departures = {"If fewer than merge_fraction of a head's evicted pass the threshold, those "
                    "all merge. kvpress's quantile is then mostly NaN, and it merges none."},
     .example = "merging(snapkv)"}};

}  // namespace
}  // namespace kvbench::presses
