#include "presses/edits/key_shifts.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Finch : Press {
  std::optional<int64_t> chunk_length;
  bool normalize_scores = true;
  bool rerotate_keys = true;

  void declare(PressParams& params) override {
    params.add("chunk_length", chunk_length, between(1, 1 << 30),
               "If this is given, each chunk of this many tokens loses the same share.");
    params.add("normalize_scores", normalize_scores,
               "Whether each query's weights are multiplied by its position.");
    params.add("rerotate_keys", rerotate_keys,
               "Whether the kept keys are rotated to consecutive positions, as in key_rerotation.");
  }

  void describe(Parts& parts) const override {
    parts.reads = {.whole_context = true, .question = true};
  }

  [[nodiscard]] Tensor votes(LayerView& layer, int64_t window) const {
    Tensor weights = layer.window_attention(window);
    if (normalize_scores) weights = weights.mul(layer.indices().slice(0, -window).unsqueeze(1));
    return weights.mean(2).mean(1);
  }

  [[nodiscard]] Tensor best_of_chunks(const Ranking& ranking, const Budget& budget) const {
    const int64_t tokens = ranking.priority.size(1);
    if (budget.of_part(*chunk_length, tokens).exact_kept(*chunk_length) <= ranking.pinned) {
      throw RunError("{}: a chunk_length of {} keeps no more than the question's {} tokens", name(),
                     *chunk_length, ranking.pinned);
    }
    std::vector<Tensor> chunks = ranking.priority.split(*chunk_length, 1);
    for (Tensor& chunk : chunks) {
      chunk = rank_descending(chunk).lt(budget.of_part(chunk.size(1), tokens).kept(chunk.size(1)));
    }
    return at::cat(chunks, 1);
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t count = budget.kept(layer.tokens());
    if (count == layer.tokens()) return keep_all(layer);
    const int64_t window = layer.place().question_tokens;
    if (window == 0) {
      throw RunError("{}: needs a question, and the protocol question_visible or whole_prompt",
                     name());
    }
    const Tensor& scores = layer.remembered(spec(), [&] { return votes(layer, window); });
    const Ranking ranking({.values = scores, .recent = window}, layer.heads());
    // kvpress's delimiter uses up a position, which puts every key one further from the answer.
    const auto one_back = [](const Entries& entries, const Tensor&) {
      return entries.positions.sub(1);
    };
    return {.kept = chunk_length ? best_of_chunks(ranking, budget) : ranking.ranks.lt(count),
            .ranks = ranking.ranks,
            .edits = {rerotate_keys ? close_gaps(layer) : move_keys(layer, one_back)},
            .warnings = pinning_warnings(window, count)};
  }
};

const RegisterPress<Finch> kFinch{
    {.name = "finch",
     .summary = "Keeps what the question attends to. It needs the protocol question_visible or "
                "whole_prompt.",
     .source = "doi 10.1162/tacl_a_00716",
     .departures = {"There is no delimiter token, so a token may span the end of the context and "
                    "the start of the question. It then counts as the question's.",
                    "It has the departures of key_rerotation."}}};

}  // namespace
}  // namespace kvbench::presses
