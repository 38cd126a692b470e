#include "kernels/rows.h"

#include "kernels/reference/kernels.h"
#include "support/tensors.h"

namespace kvbench {

TEST_CASE("rotate turns each channel with its partner and copies the rest") {
  const Tensor vector = at::arange(1, 7, at::kFloat).view({1, 1, 6});
  // The first pair by a quarter turn, the second by a half.
  const Tensor cos = to_tensor(std::vector<float>{0, -1}).view({1, 2});
  const Tensor sin = to_tensor(std::vector<float>{1, 0}).view({1, 2});
  CHECK(to_vector<float>(rotate(vector, cos, sin)) == std::vector<float>{-3, -2, 1, -4, 5, 6});
}

TEST_CASE("rotate matches the reference on strided rows of both types") {
  Random random(3);
  const Tensor angles = random_tensor(random, {300, 20}, 3);
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const Tensor vectors = random_tensor(random, {300, 7, 48}).to(dtype).narrow(1, 2, 4);
    const Tensor rotated = rotate(vectors, angles.cos(), angles.sin());
    CHECK(rotated.is_contiguous());
    CHECK(largest_difference(rotated, reference::rotate(vectors, angles.cos(), angles.sin())) <
          (dtype == at::kFloat ? 1e-6 : 1e-2));
  }
}

TEST_CASE("copy_rows moves the listed rows and no others") {
  const std::vector<int64_t> from{3, 0};
  const std::vector<int64_t> to{0, 2};
  for (const auto copy : {copy_rows, reference::copy_rows}) {
    const Tensor target = at::zeros({3, 2}, at::kInt);
    copy(at::arange(1, 9, at::kInt).view({4, 2}), from, target, to);
    CHECK(to_vector<int32_t>(target) == std::vector{7, 8, 0, 0, 1, 2});
  }
  CHECK_THROWS_AS(copy_rows(at::zeros({3, 2}), from, at::zeros({3, 2}), to), c10::Error);
}

TEST_CASE("codes are packed from a byte's lowest bits") {
  const Tensor codes = to_tensor(std::vector<float>{1, 2, 3, 0}).view({1, 4});
  CHECK(to_vector<int32_t>(pack_codes(codes, 2)) == std::vector{0b00111001});
  CHECK(to_vector<int32_t>(pack_codes(codes, 4)) == std::vector{0x21, 0x03});
  CHECK(to_vector<int32_t>(pack_codes(codes, 8)) == std::vector{1, 2, 3, 0});
}

TEST_CASE("dequantize gives lowest + step * code, and zeros for an empty row") {
  Random random(4);
  const Tensor ids = to_tensor(std::vector{2, -1, 0, 2, 1});
  for (const int64_t bits : {2, 4, 8}) {
    for (const int64_t parts : {1, 4, 32}) {
      const Tensor codes = random_tensor(random, {5, 32}).abs().mul((1 << bits) - 1).round();
      const PackedRows packed{pack_codes(codes, bits), ids, random_tensor(random, {3, 2, parts}),
                              bits};
      const Tensor ranges =
          packed.ranges.index_select(0, ids.clamp_min(0)).repeat_interleave(32 / parts, 2);
      const Tensor expected =
          codes.mul(ranges.select(1, 1)).add(ranges.select(1, 0)).mul(ids.ge(0).unsqueeze(1));
      CHECK(largest_difference(dequantize(packed), expected) < 1e-4);
      CHECK(largest_difference(reference::dequantize(packed), expected) < 1e-4);
    }
  }
}

}  // namespace kvbench
