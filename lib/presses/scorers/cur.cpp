#include <cmath>

#include "presses/core/chunks.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

constexpr int64_t kProjectedWidth = 20;

struct Cur : Scorer {
  int64_t num_sinks = 4;
  std::string leverage_type = "kv_product";
  bool use_random_leverage = false;
  bool use_local_approximation = true;
  int64_t local_window_size = 16;

  void declare(PressParams& params) override {
    params.add("num_sinks", num_sinks, at_least(0),
               "The number of first tokens that are always kept.");
    params.add("leverage_type", leverage_type, {"kv_product", "key", "value", "kv_avg"},
               "How the squared norms of key and value are combined.");
    params.add("use_random_leverage", use_random_leverage,
               "Whether keys and values are first projected on 20 random directions.");
    params.add("use_local_approximation", use_local_approximation,
               "Whether each squared norm is divided by the sum over its window.");
    params.add("local_window_size", local_window_size, at_least(1),
               "The number of tokens in such a window.");
  }

  [[nodiscard]] Tensor leverage(LayerView& layer, Tensor vectors) const {
    if (use_random_leverage) {
      Random random = layer.random(*this);  // the same draws for keys and values
      const Tensor draws = draw_normal(random, vectors.size(2) * kProjectedWidth, layer.device());
      vectors = vectors.matmul(draws.view({-1, kProjectedWidth}).div(std::sqrt(kProjectedWidth)));
    }
    Tensor squares = vectors.square().sum(-1);
    if (!use_local_approximation) return squares;
    const Tensor windows = in_chunks(squares, local_window_size, 0);
    return join_chunks(windows.div(windows.sum(-1, /*keepdim=*/true)), layer.tokens());
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const Tensor key = leverage(layer, layer.keys());
    const Tensor value = leverage(layer, layer.values());
    const Tensor both = leverage_type == "key"      ? key
                        : leverage_type == "value"  ? value
                        : leverage_type == "kv_avg" ? key.add(value).div(2)
                                                    : key.mul(value);
    const Tensor scores = both.div(both.sum(1, /*keepdim=*/true));
    scores.slice(1, 0, num_sinks).fill_(1);
    return {.values = scores, .sinks = num_sinks, .pins_are_scored = true};
  }
};

const RegisterPress<Cur> kCur{
    {.name = "cur",
     .summary = "Keeps the tokens whose keys and values have large norms compared with those of "
                "their neighbours.",
     .source = "arXiv 2509.15038",
     .departures = {"The random draws of use_random_leverage differ from kvpress's."}}};

}  // namespace
}  // namespace kvbench::presses
