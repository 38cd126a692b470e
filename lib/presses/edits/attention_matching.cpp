#include <ATen/ops/bmm.h>
#include <ATen/ops/linalg_cholesky_ex.h>

#include <cmath>

#include "kernels/rows.h"
#include "presses/core/replay.h"
#include "presses/core/subsets.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

// The reference queries are taken this many at a time, so that their logits stay in the cache.
constexpr int64_t kReferenceRows = 256;

// The normal equations of matrix * x = targets for each head, in double, gathered over blocks of
// rows.
class LeastSquares {
 public:
  // [heads, rows, unknowns] and [heads, rows, columns]
  void add(const Tensor& matrix, const Tensor& targets) {
    constexpr int64_t kPanel = 128;
    const int64_t unknowns = matrix.size(2);
    if (rows_ == 0) {
      lower_ = matrix.new_zeros({matrix.size(0), unknowns, unknowns});
      right_ = matrix.new_zeros({matrix.size(0), unknowns, targets.size(2)});
    }
    rows_ += matrix.size(1);
    right_.baddbmm_(matrix.mT(), targets.to(at::kDouble));
    // The Gram matrix is symmetric, so only the panels up to its diagonal are computed.
    for (int64_t first = 0; first < unknowns; first += kPanel) {
      const int64_t end = first + kPanel;
      lower_.slice(1, first, end)
          .slice(2, 0, end)
          .baddbmm_(matrix.slice(2, first, end).mT(), matrix.slice(2, 0, end));
    }
  }

  [[nodiscard]] Tensor gram() const { return lower_.tril().add_(lower_.tril(-1).mT()); }
  [[nodiscard]] const Tensor& right() const { return right_; }

  [[nodiscard]] Tensor solve() const {
    // A pivot this small beside its diagonal element is only rounding error.
    constexpr double kLeastPivot = 1e-13;
    constexpr double kRidge = 1e-6;
    const Tensor matrix = gram();
    const Tensor diagonal = matrix.diagonal(0, 1, 2);
    auto [factor, failure] = at::linalg_cholesky_ex(matrix);
    const Tensor needs_ridge =
        factor.diagonal(0, 1, 2).square().le(diagonal.mul(kLeastPivot)).any(1).logical_or(failure);
    if (rows_ < matrix.size(1)) needs_ridge.fill_(true);
    if (needs_ridge.any().item<bool>()) {
      diagonal.add_(needs_ridge.unsqueeze(1).to(at::kDouble), kRidge);
      std::tie(factor, failure) = at::linalg_cholesky_ex(matrix);
      if (failure.any().item<bool>()) throw RunError("attention_matching: a fit has no solution");
    }
    return right_.cholesky_solve(factor);
  }

 private:
  int64_t rows_ = 0;
  Tensor lower_;
  Tensor right_;
};

// What the reference queries get from a whole stretch. With E = exp(logits - peak), the mass is the
// sum of E, and the weights are E / mass.
struct StretchTargets {
  Tensor importance;  // [heads, keys]: the sum of a key's squared weights
  Tensor peak;        // [heads, queries, 1]: the largest logit
  Tensor mass;        // the same shape
  Tensor output;      // [heads, queries, head_dim]
};

StretchTargets attend_to_stretch(const Tensor& queries, const Tensor& keys, const Tensor& values) {
  const Tensor importance = keys.new_zeros({keys.size(0), 1, keys.size(1)});
  std::vector<Tensor> peaks;
  std::vector<Tensor> masses;
  std::vector<Tensor> outputs;
  Tensor terms = keys.new_empty({0});  // One buffer for all blocks keeps the heap from fragmenting.
  for (const Tensor& block : queries.split(kReferenceRows, 1)) {
    terms.resize_({0});
    at::bmm_out(terms, block, keys.mT());
    terms.sub_(peaks.emplace_back(terms.amax(2, /*keepdim=*/true))).exp_();
    const Tensor& mass = masses.emplace_back(terms.sum(2, /*keepdim=*/true));
    outputs.push_back(terms.bmm(values).div_(mass));
    importance.baddbmm_(mass.pow(-2).mT(), terms.square_());
  }
  return {importance.squeeze(1), at::cat(peaks, 1), at::cat(masses, 1), at::cat(outputs, 1)};
}

// The least squares of rows(logits - peak) * x = targets, over all reference queries.
template <typename Rows>
LeastSquares gather_equations(const Tensor& queries, const Tensor& keys, const Tensor& peak,
                              const Tensor& targets, const Rows& rows) {
  LeastSquares equations;
  for (int64_t first = 0; first < queries.size(1); first += kReferenceRows) {
    const auto block = [&](const Tensor& all) {
      return all.slice(1, first, first + kReferenceRows);
    };
    const Tensor logits = block(queries).bmm(keys.mT()).sub_(block(peak));
    equations.add(rows(logits.to(at::kDouble)), block(targets));
  }
  return equations;
}

// The bias [heads, keys] with which these keys alone have the mass of the whole stretch.
Tensor fit_bias(const Tensor& queries, const Tensor& keys, const StretchTargets& targets) {
  const LeastSquares equations =
      gather_equations(queries, keys, targets.peak, targets.mass,
                       [](const Tensor& logits) { return logits.exp_(); });
  const Tensor gram = equations.gram();
  // Power iteration estimates the largest eigenvalue, whose inverse is the size of a gradient step.
  Tensor direction = gram.new_ones(equations.right().sizes());
  for (int round = 0; round < 3; ++round) {
    direction = gram.bmm(direction);
    direction.div_(direction.norm(2, 1, /*keepdim=*/true));
  }
  const Tensor largest = direction.mT().bmm(gram.bmm(direction));
  const auto clamped = [](const Tensor& w) { return w.clamp(std::exp(-3.0), std::exp(3.0)); };
  Tensor weights = clamped(equations.solve());
  for (int step = 0; step < 2; ++step) {
    weights = clamped(weights.sub(gram.bmm(weights).sub(equations.right()).div(largest)));
  }
  return weights.log().squeeze(2);
}

// The values [heads, keys, head_dim] with which they give the output of the whole stretch.
Tensor fit_values(const Tensor& queries, const Tensor& keys, const Tensor& bias,
                  const StretchTargets& targets) {
  const auto weights = [&](const Tensor& logits) {
    return logits.add_(bias.unsqueeze(1)).softmax(2);
  };
  return gather_equations(queries, keys, targets.peak, targets.output, weights).solve();
}

struct AttentionMatching : Press {
  std::string queries = "repeat";
  int64_t n_sink = 4;
  int64_t span = 2048;
  int64_t max_queries = 8192;

  void declare(PressParams& params) override {
    params.add("queries", queries, {"repeat", "context"},
               "Where the reference queries come from: a second copy of the context that runs over "
               "the full cache, or the prefill itself.");
    params.add("n_sink", n_sink, at_least(0),
               "The number of leading entries that stay as they are. The budget must be larger.");
    params.add("span", span, between(1, 8192), "The most entries that are fitted together.");
    params.add("max_queries", max_queries, at_least(1),
               "The most reference queries for one KV head.");
  }

  void check(const model::Manifest& /*model*/, const Budget& budget) const override {
    if (!budget.tokens || *budget.tokens > n_sink) return;
    throw InputError("{}: the token budget of {} must be above its n_sink of {}", name(),
                     *budget.tokens, n_sink);
  }

  void describe(Parts& parts) const override {
    parts.reads.add({.queries = true, .every_row = true, .whole_context = true});
    parts.bias = true;
    // The layers have nothing to agree on, but a replay needs the full cache of all of them.
    if (queries == "repeat") parts.reconcile = [](std::span<Selection>, const Budget&) {};
  }

  // [heads, queries, head_dim], times the model's scale
  [[nodiscard]] Tensor reference_queries(LayerView& layer) const {
    const Tokens context(layer.token_ids().begin(), layer.token_ids().end());
    const Tensor all =
        queries == "repeat"
            ? layer.replay().run(context).queries.unflatten(1, {layer.heads(), -1}).movedim(0, 2)
            : layer.queries();
    const int64_t rows = all.size(2);
    const int64_t count = std::clamp<int64_t>(max_queries / all.size(1), 1, rows);
    const Tensor taken =
        at::arange(count, all.options().dtype(at::kLong)).mul(rows).div(count, "floor");
    return all.index_select(2, taken).flatten(1, 2).mul(layer.place().spec->attention_scale);
  }

  // The targets do not depend on the budget, so all cells share them.
  [[nodiscard]] StretchTargets targets_of(LayerView& layer, const Tensor& references, int64_t first,
                                          int64_t end) const {
    std::optional<StretchTargets> computed;
    const auto shared = [&](const char* part, Tensor StretchTargets::* field) {
      return layer.remembered(fmt::format("{} {} from {}", spec(), part, first), [&] {
        if (!computed) {
          computed = attend_to_stretch(references, layer.keys().slice(1, first, end),
                                       layer.values().slice(1, first, end));
        }
        return *computed.*field;
      });
    };
    return {shared("importance", &StretchTargets::importance),
            shared("peak", &StretchTargets::peak), shared("mass", &StretchTargets::mass),
            shared("output", &StretchTargets::output)};
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t kept = budget.kept(layer.tokens());
    if (kept == layer.tokens()) return keep_all(layer);
    if (kept <= n_sink) {
      throw RunError("{}: needs more tokens than its n_sink of {}, and the budget keeps {}", name(),
                     n_sink, kept);
    }
    const Tensor references = reference_queries(layer);
    const int64_t rest = layer.tokens() - n_sink;
    const int64_t stretches = (rest + span - 1) / span;
    const auto kept_before = [&](int64_t edge) { return (kept - n_sink) * (edge - n_sink) / rest; };
    Selection selection = keep_all(layer);
    std::vector<Tensor> indices;
    std::vector<Tensor> fits;  // [heads, count, 1 + head_dim]: the bias, and then the value
    for (int64_t stretch = 0; stretch < stretches; ++stretch) {
      const int64_t first = n_sink + stretch * rest / stretches;
      const int64_t end = n_sink + (stretch + 1) * rest / stretches;
      const int64_t count = kept_before(end) - kept_before(first);
      if (count == end - first) continue;
      const Tensor stays = selection.kept.slice(1, first, end).fill_(false);
      if (count == 0) continue;
      const StretchTargets targets = targets_of(layer, references, first, end);
      stays.copy_(kernels::mark_best(targets.importance, count));
      indices.push_back(indices_of(stays, count).add(first));
      const auto fit = [&] {
        const Tensor keys = subset_of(layer.keys(), indices.back());
        const Tensor bias = fit_bias(references, keys, targets);
        return at::cat({bias.unsqueeze(2), fit_values(references, keys, bias, targets)}, 2)
            .to(at::kFloat);
      };
      fits.push_back(
          layer.remembered(fmt::format("{} keeps {} from {}", spec(), count, first), fit));
    }
    if (indices.empty()) return selection;
    selection.edits = {[indices = at::cat(indices, 1), fits = at::cat(fits, 1)](
                           Entries& entries, const Tensor& /*kept*/) {
      entries.values = with_subset(entries.values, indices, fits.slice(2, 1));
      entries.bias =
          with_subset(fits.new_zeros(entries.positions.sizes()), indices, fits.select(2, 0));
    }};
    return selection;
  }
};

const RegisterPress<AttentionMatching> kAttentionMatching{
    {.name = "attention_matching",
     .summary = "Keeps the keys with the most attention, and fits a bias and a new value for each, "
                "so that reference queries get the attention mass and output that they had.",
     .source = "arXiv 2602.16284; adamzweiger/compaction, HighestAttnKeys with uniform budgets",
     .departures = {"The context is fitted in stretches, with evenly spaced reference queries.",
                    "With queries=repeat, no instruction stands between the two copies.",
                    "The sinks count towards the budget.",
                    "The fits are solved in double, and the power iteration starts from ones."}}};

}  // namespace
}  // namespace kvbench::presses
