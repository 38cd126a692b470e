#include "kernels/delta_rule.h"

#include <cmath>

#include "support/targets.h"

namespace kvbench::kernels {
namespace {

using DeltaForm = Tensor (*)(const DeltaOperands&, std::span<Tensor>);

const std::vector<DeltaForm> kDeltaForms{delta_by_token, delta_by_chunk,
#ifdef KVBENCH_HIGHWAY
                                         delta_on_cpu
#endif
};

Tensor shaped(const std::vector<float>& numbers, at::IntArrayRef shape) {
  return to_tensor(numbers).view(shape);
}

}  // namespace

// S starts as (4, 8)'. The first token halves it, and writes 10 under the key (1, 0) at the rate
// 1/2, which gives (6, 4)'. The second replaces what lies under (0, 1) by 1, which gives (6, 1)'.
TEST_CASE("each form of the delta rule gives the figures of an example worked by hand") {
  const DeltaOperands operands{.queries = shaped({1, 1, 2, 3}, {1, 2, 1, 2}),
                               .keys = shaped({1, 0, 0, 1}, {1, 2, 1, 2}),
                               .values = shaped({10, 1}, {1, 2, 1, 1}),
                               .log_decays = shaped({std::log(0.5F), 0}, {1, 2, 1}),
                               .rates = shaped({0.5, 1}, {1, 2, 1})};
  const Tensor start = shaped({4, 8}, {1, 2, 1});
  for (const DeltaForm form : kDeltaForms) {
    std::vector<Tensor> matrices{start};
    CHECK(largest_difference(form(operands, matrices).flatten(), shaped({10, 15}, {2})) < 1e-5);
    CHECK(largest_difference(matrices[0].flatten(), shaped({6, 1}, {2})) < 1e-5);
    CHECK(to_vector<float>(start) == std::vector<float>{4, 8});
  }
}

TEST_CASE("the fast forms of the delta rule match the reference on every instruction set") {
  Random random(1);
  for (const auto [rows, key_dim, value_dim] :
       {std::array{1, 16, 128}, {7, 5, 3}, {130, 12, 70}, {260, 8, 40}}) {
    const Tensor keys = random_tensor(random, {2, rows, 2, key_dim});
    // Some heads forget at once, and others hardly at all.
    const DeltaOperands operands{
        random_tensor(random, keys.sizes()), keys.div(keys.norm(2, -1, true)),
        random_tensor(random, {2, rows, 6, value_dim}),
        random_tensor(random, {2, rows, 6}).add(at::arange(-7, 5, 2)).exp().neg(),
        random_tensor(random, {2, rows, 6}, 3).sigmoid()};
    const std::vector<Tensor> start = random_tensor(random, {2, 6, key_dim, value_dim}).unbind();
    std::vector<Tensor> expected_matrices = start;
    const Tensor expected = delta_by_token(operands, expected_matrices);
    for (const DeltaForm form : std::span(kDeltaForms).subspan(1)) {
      for_each_target([&] {
        std::vector<Tensor> matrices = start;
        CHECK(largest_difference(form(operands, matrices), expected) < 2e-5);
        CHECK(largest_difference(at::stack(matrices), at::stack(expected_matrices)) < 2e-5);
      });
    }
  }
}

}  // namespace kvbench::kernels
