#include "presses/core/chunks.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct EntropyGatedChunkKv : Press {
  ScorerPtr press;
  int64_t chunk_length = 10;
  int64_t low_entropy_chunk_length = 4;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer whose scores are summed over the heads.");
    params.add("chunk_length", chunk_length, at_least(2), "The number of tokens in a chunk.");
    params.add("low_entropy_chunk_length", low_entropy_chunk_length, at_least(1),
               "The number of tokens kept of a chunk whose score lies in a few of them.");
  }

  void validate() const override {
    if (low_entropy_chunk_length < chunk_length) return;
    throw InputError("low_entropy_chunk_length must be below chunk_length, got {} and {}",
                     low_entropy_chunk_length, chunk_length);
  }

  // The entropy of the scores within each chunk, scaled to lie between 0 and 1. `real` is 0 where
  // the last chunk is padded.
  static Tensor entropies(const Tensor& chunks, const Tensor& real) {
    const Tensor raised = chunks.sub(chunks.amin(1, /*keepdim=*/true).clamp_max(0)).mul(real);
    const Tensor shares = raised.div(raised.sum(1, /*keepdim=*/true).add(1e-8));
    const Tensor entropy = shares.mul(shares.add(1e-8).log()).sum(1).neg();
    return entropy.div(real.sum(1).log()).clamp(0, 1).masked_fill(real.sum(1).eq(1), 0);
  }

  // How many tokens each chunk keeps. In order of descending mean score, each takes as many of the
  // remaining places as it may.
  [[nodiscard]] Tensor places(const Tensor& scores, int64_t count) const {
    const Tensor real = in_chunks(scores.new_ones(scores.sizes()), chunk_length, 0);
    const Tensor means = chunk_means(scores, chunk_length);
    const Tensor entropy = entropies(in_chunks(scores, chunk_length, 0), real);
    const Tensor is_peaked = means.ge(means.median()).logical_and(entropy.lt(entropy.median()));
    const Tensor sizes = real.sum(1).to(at::kLong);
    const Tensor most = sizes.clamp_max(low_entropy_chunk_length).where(is_peaked, sizes);

    const Tensor ranks = rank_descending(means);
    const Tensor taken = most.scatter(0, ranks, most).cumsum(0).gather(0, ranks).sub(most);
    return most.minimum(taken.neg().add(count));
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t count = budget.kept(layer.tokens());
    if (count == layer.tokens()) return keep_all(layer);
    const Tensor scores = press->plain_scores(layer, budget).sum(0);
    const Tensor in_chunk = rank_descending(in_chunks(scores, chunk_length, -kInfinity));
    const Tensor chosen = in_chunk.lt(places(scores, count).unsqueeze(1));
    // Places that no chunk could take go to the best of the other tokens.
    const Tensor ranks =
        rank_descending(scores.masked_fill(join_chunks(chosen, layer.tokens()), kInfinity))
            .expand({layer.heads(), -1});
    return {.kept = ranks.lt(count), .ranks = ranks};
  }
};

const RegisterPress<EntropyGatedChunkKv> kEntropyGatedChunkKv{
    {.name = "entropy_gated_chunkkv",
     .summary = "Works like chunkkv, but keeps only the best few tokens of a chunk whose score "
                "lies in a few of them. That also holds for a chunk of pinned tokens.",
     .source = "kvpress's EntropyGatedChunkKVPress, after arXiv 2502.00299",
     .departures = {"observed_attention may be the scorer."},
     .example = "entropy_gated_chunkkv(snapkv)"}};

}  // namespace
}  // namespace kvbench::presses
