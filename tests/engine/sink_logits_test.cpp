// What presses see of gpt-oss, whose sink logits take a share of each row of attention weights.
#include "engine/prefill/prefill.h"
#include "presses/core/replay_columns.h"
#include "support/engine_runs.h"

namespace kvbench::engine {
namespace {

const model::Model& model_with_sinks() {
  static const auto model = model::load_model(model::Bundle(test_model_file("tiny_gpt_oss.pt")),
                                              {.device = "cpu", .threads = 2});
  return *model;
}

// The textbook weights [heads, G, tokens, tokens], with the sink logit as one more column.
Tensor weights_beside_sinks(presses::LayerView& layer) {
  const Tensor future = at::ones({layer.tokens(), layer.tokens()}, at::kBool).triu(1);
  const Tensor logits =
      layer.queries().matmul(layer.keys().unsqueeze(1).mT()).div(4).masked_fill(future, -kInfinity);
  const Tensor sinks = to_tensor(layer.place().spec->sink_logits)
                           .view({2, 2, 1, 1})
                           .expand({2, 2, layer.tokens(), 1});
  return at::cat({logits, sinks}, 3).softmax(3).slice(3, 0, -1);
}

}  // namespace

TEST_CASE("every statistic of a layer, and of a replay, leaves the sink logits their share") {
  const auto is_near = [](const Tensor& actual, const Tensor& expected) {
    return kernels::largest_difference(actual, expected) < 1e-4;
  };
  const Tokens context = random_tokens(1, 50);
  const Tokens more = random_tokens(2, 10);
  std::map<int64_t, Tensor> whole;
  prefill_layers(
      model_with_sinks(), joined({context, more}), 60, {},
      [&](presses::LayerView& layer, const auto&) {
        if (!layer.place().spec->pressed) return;
        const Tensor weights = whole[layer.place().index] = weights_beside_sinks(layer);
        CHECK(weights.sum(3).mean().item<double>() < 0.95);
        CHECK(is_near(layer.window_attention(8), weights.slice(2, -8)));
        CHECK(is_near(layer.column_sums(), weights.sum(2)));
        CHECK(is_near(layer.row_entropy(), weights.xlogy(weights).sum(3).neg()));
        CHECK(is_near(layer.mass_within(layer.all_tokens(), 5), weights.triu(-4).sum(3)));
      });
  REQUIRE(whole.size() == 2);

  std::vector<std::shared_ptr<const cache::RaggedCache>> alive;
  prefill_layers(
      model_with_sinks(), context, 50, {}, [&](presses::LayerView& layer, const auto& full) {
        alive.push_back(full);
        if (!layer.place().spec->pressed) return;
        const presses::ReplaySoftmax softmax{*layer.place().spec, layer.keys(),
                                             layer.tensors().positions[0], 0.25};
        CHECK(is_near(
            presses::replay_columns(layer.replay().run(more), softmax, presses::OverRows::kMean),
            whole.at(layer.place().index).slice(2, 50).slice(3, 0, 50).mean(2)));
      });
}

TEST_CASE("with sink logits shared equals alone, and the whole cache loses no attention") {
  const Tokens context = random_tokens(1, 100);
  Request request = every_kind_of_cell({0.5});
  const auto shared = answers(context, request, {}, model_with_sinks());
  check_equal(request, shared, answers(context, request, {.share = false}, model_with_sinks()));
  request.cells = {cell_of("none", 0), cell_of("h2o", 0.5)};
  const auto diagnosed = answers(context, request, {.attention_loss = true}, model_with_sinks());
  CHECK(diagnosed[0].metrics.at("attention_loss") < 1e-5);
  CHECK(diagnosed[1].metrics.at("attention_loss") > 1e-3);
}

}  // namespace kvbench::engine
