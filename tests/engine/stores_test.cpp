// Stores that span layers or reach into the prefill, on whole models.
#include <ATen/ops/linalg_svd.h>

#include "engine/memory/layer_memory.h"
#include "engine/sequence.h"
#include "presses/registry/registry.h"
#include "support/engine_runs.h"

namespace kvbench::engine {
namespace {

constexpr int64_t kStoredTokens = 90;

// The best approximation of that rank, of layers [heads, tokens, head_dim] side by side.
std::vector<Tensor> truncated(std::span<const Tensor> layers, int64_t rank) {
  const Tensor together = at::cat(at::TensorList(layers.data(), layers.size())).transpose(0, 1);
  const auto [left, sizes, right] = at::linalg_svd(together.flatten(1), /*full_matrices=*/false);
  const Tensor best = left.mul(sizes).slice(1, 0, rank).mm(right.slice(0, 0, rank));
  return best.view(together.sizes()).transpose(0, 1).chunk(std::ssize(layers));
}

}  // namespace

TEST_CASE("xkv: the worked example of two layers") {
  const presses::PressPtr press = presses::make_press_from_call("xkv(rank_k=1, rank_v=1)");
  const model::LayerSpec spec;
  std::vector<presses::Selection> selections;
  std::vector<presses::Entries> layers;
  // Factors of two tokens would save nothing, so two tokens of zeros follow.
  for (const auto& numbers : {std::vector<float>{3, 1, 0, 0}, std::vector<float>{1, 3, 0, 0}}) {
    const Tensor rows = to_tensor(numbers).view({1, 4, 1});
    const Tensor positions = at::arange(4, at::kInt).unsqueeze(0);
    presses::LayerView view({.index = std::ssize(layers), .spec = &spec},
                            {rows, rows, positions, {}, {}, 4});
    selections.push_back(press->select(view, {}));
    layers.push_back({rows, rows, positions});
  }
  press->parts().reconcile(selections, {});
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    selections[layer].edits.at(0)(layers[layer], selections[layer].kept);
    CHECK(kernels::largest_difference(layers[layer].values.flatten(),
                                      to_tensor(std::vector{2, 2, 0, 0})) < 1e-6);
  }
}

TEST_CASE("xkv gives the logits of a truncated SVD over several passes, in the factors' bytes") {
  struct Case {
    Cell cell;
    std::vector<std::array<int64_t, 3>> groups;  // the layers, and the ranks of keys and values
  };
  Cell by_tokens = cell_of("xkv(3)", 0);
  by_tokens.budget = {.tokens = 30};
  // With 3 layers D is 96, and R = floor(2 * 30 * 96 / 186) = 30. With 1, D is 32 and R is 15.
  const std::vector<Case> cases{{by_tokens, {{3, 12, 18}, {1, 6, 9}}},
                                {cell_of("xkv(2, 10, 40)", 0), {{2, 10, 64}, {2, 10, 64}}}};
  const model::Model& model = tiny_model();
  const Tokens tokens = random_tokens(4, kStoredTokens + 30);
  const std::span<const Token> context = std::span(tokens).first(kStoredTokens);
  std::array<std::vector<Tensor>, 2> exact;
  dense_pass(model, {context.begin(), context.end()}, {},
             {.before_rope = [&](int64_t, size_t side, const Tensor& rows) {
               return exact[side].emplace_back(rows);
             }});
  for (const auto& [cell, groups] : cases) {
    CAPTURE(cell.press.spec);
    std::array<std::vector<Tensor>, 2> best;
    int64_t numbers = 0;
    for (const auto& group : groups) {
      for (const size_t side : {0, 1}) {
        const int64_t columns = 32 * group[0];
        const int64_t rank = group[side + 1];
        const auto layers = std::span(exact[side]).subspan(best[side].size(), group[0]);
        std::ranges::copy(truncated(layers, rank), std::back_inserter(best[side]));
        numbers += std::min(rank * (kStoredTokens + columns), kStoredTokens * columns);
      }
    }
    const auto approximate = [&](int64_t layer, size_t side, const Tensor& rows) {
      return at::cat({best[side][layer], rows.slice(1, kStoredTokens)}, 1);
    };
    const Tensor expected = dense_pass(model, tokens, {}, {.before_rope = approximate}).logits;

    Sequence sequence = Sequence::prefill(model, context, Compression(cell), {}, 40);
    sequence.append(std::span(tokens).subspan(kStoredTokens, 20));
    sequence.append(std::span(tokens).last(10));
    const Outcome outcome =
        sequence.fork().generate({.decoding = {.max_new_tokens = 1}, .details = true});
    CHECK(logit_error(outcome.first_logits, expected[-1]) < 2e-4);
    CHECK(outcome.bytes.peak == outcome.bytes.full + outcome.bytes.compressed);
    // All layers share one list of positions for their two heads.
    CHECK(outcome.bytes.compressed == 4 * numbers + 4 * 2 * kStoredTokens + 16 * 2 * 4);
  }
}

TEST_CASE("xkv fails rather than exceed a byte budget with its least ranks") {
  Cell cell = cell_of("xkv(1)", 0);
  const auto error = [&] {
    return Sequence::prefill(tiny_model(), random_tokens(4, kStoredTokens), Compression(cell), {},
                             1)
        .error();
  };
  // Two entries cost as much as R = floor(2 * 2 * 32 / 122) = 1.
  cell.budget = {.tokens = 2};
  CHECK(error() == "");
  cell.budget.bytes = 3000;
  CHECK(error() == "xkv: the byte budget is too small for factors of rank 1");
}

TEST_CASE("with prefill=coded, every query of the coded layers reads decoded entries") {
  const Tokens context = random_tokens(5, 40);
  const Request request{
      .question = random_tokens(6, 5),
      .cells = {cell_of("quantize(scheme=fp8, prefill=coded, boundary_layers=1)", 0),
                cell_of("quantize(scheme=fp8, boundary_layers=1)", 0)},
      .decoding = {.max_new_tokens = 1}};
  const auto cast = [](int64_t layer, size_t /*side*/, const Tensor& rows) {
    return layer == 0 || layer == 3 ? rows : rows.to(at::kFloat8_e4m3fn).to(at::kDouble);
  };
  const Tensor expected =
      dense_pass(tiny_model(), joined({context, request.question}), {}, {.after_rope = cast})
          .logits[-1];
  const std::vector<Outcome> outcomes = answers(context, request);
  CHECK(logit_error(outcomes[0].first_logits, expected) < 1e-3);
  CHECK(logit_error(outcomes[1].first_logits, expected) > 1e-2);
  CHECK(outcomes[0].bytes.compressed == outcomes[1].bytes.compressed);
}

}  // namespace kvbench::engine
