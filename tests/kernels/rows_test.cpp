#include "kernels/rows.h"

#include "kernels/kernels.h"
#include "kernels/probes.h"
#include "kernels/row_moves.h"
#include "support/tensors.h"

namespace kvbench::kernels {

TEST_CASE("rotate turns each channel with its partner and copies the rest") {
  const Tensor vector = at::arange(1, 7, at::kFloat).view({1, 1, 6});
  // The first pair by a quarter turn, the second by a half.
  const Tensor cos = to_tensor(std::vector<float>{0, -1}).view({1, 2});
  const Tensor sin = to_tensor(std::vector<float>{1, 0}).view({1, 2});
  CHECK(to_vector<float>(rotate(vector, cos, sin)) == std::vector<float>{-3, -2, 1, -4, 5, 6});
}

TEST_CASE("moves write the listed rows, shifted if asked, and no others") {
  using Rows = std::vector<int64_t>;
  const Tensor source = at::arange(1, 9, at::kInt).view({4, 2});
  const Tensor target = at::full({5, 2}, -1, at::kInt);
  RowMoves moves;
  moves.add(source, Rows{3, 0}, target, {Rows{0, 2}, to_tensor(Rows{0, 2}), 3});
  moves.add_zeros(target, {Rows{1}});
  moves.run();
  CHECK(to_vector<int32_t>(target) == std::vector{7, 8, 0, 0, -1, -1, -1, -1, 1, 2});
  CHECK_THROWS_AS(copy_rows(source, Rows{4}, target, Rows{0}), c10::Error);
  CHECK_THROWS_AS(copy_rows(source, Rows{0}, target, Rows{-1}), c10::Error);
  CHECK_THROWS_AS(moves.add_zeros(target, {Rows{3}, to_tensor(Rows{0}), 3}), c10::Error);
}

TEST_CASE("flags are packed from a byte's lowest bit") {
  const Tensor flags = to_tensor(std::vector{1, 0, 1, 1, 0, 0, 0, 1, 0, 1}).to(at::kBool);
  CHECK(pack_flags(flags) == std::vector<uint8_t>{0b10001101, 0b10});
}

TEST_CASE("codes count steps from the lowest value, and fill a byte from its lowest bits") {
  const Tensor row = to_tensor(std::vector<float>{-0.4F, 0.1F, 9, -7}).view({1, 4});
  const Tensor table = to_tensor(std::vector<float>{-1, 0.5}).view({1, 2, 1});
  const Tensor first = at::zeros({1}, at::kInt);
  const Tensor codes = quantize(row, {first, table, 2});
  CHECK(to_vector<int32_t>(codes) == std::vector{0b00111001});
  CHECK(to_vector<int32_t>(quantize(row, {first, table, 4})) == std::vector{0x21, 0x0f});
  CHECK(to_vector<int32_t>(quantize(row, {first, table, 8})) == std::vector{1, 2, 20, 0});
  CHECK(to_vector<float>(dequantize(codes, {first, table, 2})) ==
        std::vector<float>{-0.5, 0, 0.5, -1});
  CHECK(to_vector<float>(dequantize(codes, {first.sub(1), table, 2})) == std::vector<float>(4));
  CHECK_THROWS_AS(dequantize(codes, {first.add(1), table, 2}), c10::Error);
}

TEST_CASE("the best scores are marked, with NaN first and ties to the lower index") {
  const Kernels reference;
  const Kernels& cpu = kernels_of(at::kCPU);
  const Tensor scores =
      to_tensor(std::vector<float>{-0.0F, -INFINITY, 2, 0, NAN, -3, 2, -INFINITY});
  const std::vector<int32_t> ranks{3, 6, 1, 4, 0, 5, 2, 7};
  for (int64_t count = 1; count <= 8; ++count) {
    CHECK(cpu.mark_best(scores, count).equal(to_tensor(ranks).lt(count)));
    CHECK(reference.mark_best(scores, count).equal(to_tensor(ranks).lt(count)));
  }
  Random random(9);
  const Tensor tied = random_tensor(random, {3, 4, 900}, 40).round();
  CHECK(cpu.mark_best(tied, 333).equal(reference.mark_best(tied, 333)));
}

}  // namespace kvbench::kernels
