#ifdef KVBENCH_HIGHWAY

#include "kernels/cpu/packed_weight.h"

#include "support/targets.h"

namespace kvbench::kernels {
namespace {

using cpu::PackedWeight;

Tensor matrix(const std::vector<float>& values, int64_t rows) {
  return to_tensor(values).view({rows, -1});
}

// Half a unit in the last place of a bfloat16 is 2^-8 of it, at most.
bool agrees(const Tensor& actual, const Tensor& exact, double roundings = 1) {
  const double relative = actual.scalar_type() == at::kBFloat16 ? roundings * 0x1p-8 : 0;
  return actual.sizes() == exact.sizes() && actual.to(at::kDouble)
                                                .sub(exact)
                                                .abs()
                                                .le(exact.abs().mul(relative).add(5e-5))
                                                .all()
                                                .item<bool>();
}

void check_random_gemm(Random& random) {
  const auto one_of = [&](const auto& choices) {
    return choices.at(random.below(std::ssize(choices)));
  };
  const auto is_on = [&] { return random.below(2) == 0; };
  const int64_t rows = one_of(std::array{1, 2, 3, 4, 5, 6, 7, 16, 17, 41, 700});
  const int64_t depth = one_of(std::array{1, 2, 15, 32, 64, 130, 288});
  const int64_t columns = one_of(std::array{1, 7, 32, 33, 64, 200});
  const at::ScalarType dtype = one_of(std::array{at::kFloat, at::kBFloat16});
  const at::ScalarType stored = one_of(std::array{at::kFloat, at::kBFloat16, at::kHalf});
  const bool gated = is_on();
  INFO(rows, " by ", depth, " by ", columns, ", ", dtype, " from ", stored, ", gated ", gated);
  // The sums are kept near 1, since a gate and its value multiply each other's errors.
  const Tensor weight = random_tensor(random, {gated ? 2 * columns : columns, depth})
                            .div(std::sqrt(depth))
                            .to(stored);
  const Tensor input = random_tensor(random, {depth, rows}).to(dtype).t();
  const Tensor bias = is_on() ? random_tensor(random, {weight.size(0)}).to(dtype) : Tensor();
  const Tensor residual = is_on() ? random_tensor(random, {rows, columns}).to(dtype) : Tensor();

  Tensor exact = input.to(at::kDouble).matmul(weight.to(dtype).to(at::kDouble).t());
  if (bias.defined()) exact.add_(bias);
  if (gated) {
    const Tensor gates = exact.slice(1, 0, columns);
    exact = gates.mul(gates.sigmoid()).mul(exact.slice(1, columns));
  }
  if (residual.defined()) exact.add_(residual);

  const PackedWeight packed(weight, dtype, gated);
  const Tensor output = packed.multiply(input, bias, residual);
  CHECK(agrees(output, exact));
  CHECK(packed.unpacked().equal(weight.to(dtype)));
  // A row's result must not depend on the other rows, or cells in a batch would affect each other.
  const Tensor last_residual = residual.defined() ? residual.slice(0, -1) : residual;
  CHECK(packed.multiply(input.slice(0, -1), bias, last_residual).equal(output.slice(0, -1)));
}

}  // namespace

TEST_CASE("a packed weight gives the results of examples worked by hand") {
  for_each_target([] {
    const Tensor weight = matrix({1, 2, 3, 4}, 2);
    const PackedWeight plain(weight, at::kFloat, /*gated=*/false);
    CHECK(
        plain.multiply(matrix({1, 10}, 1), to_tensor(std::vector{0.5F, 0.0F}), matrix({0, 100}, 1))
            .equal(matrix({21.5, 143}, 1)));
    // Gates of 1, 200 and -200, and values of three times that.
    const PackedWeight gated(weight, at::kFloat, /*gated=*/true);
    CHECK(agrees(gated.multiply(matrix({1, 0, 200, 0, -200, 0}, 3), {}, {}),
                 matrix({3 * 0.7310586F, 120000, 0}, 3)));
    CHECK(gated.multiply(matrix({NAN, 0}, 1), {}, {}).isnan().item<bool>());
    CHECK_THROWS_AS((void)plain.multiply(matrix({1, 2, 3}, 1), {}, {}), c10::Error);
  });
}

TEST_CASE("packed GEMMs match float64 on every instruction set, for awkward shapes") {
  for_each_target([] {
    Random random(5);
    for (int trial = 0; trial < 150; ++trial) check_random_gemm(random);
  });
}

TEST_CASE("a float32 input keeps all its bits on the way through bfloat16 weights") {
  for_each_target([] {
    Random random(7);
    const Tensor diagonal = at::ones({64}, at::kBFloat16).diag();
    const PackedWeight identity(diagonal, at::kFloat, /*gated=*/false);
    for (const double size : {1e-20, 1.0, 3e38}) {
      const Tensor input = random_tensor(random, {35, 64}).mul(size);
      CHECK(identity.multiply(input, {}, {}).equal(input));
    }
  });
}

TEST_CASE("the RMS norm matches float64 on every instruction set") {
  for_each_target([] {
    Random random(6);
    for (const int64_t width : {1, 17, 576}) {
      for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
        const Tensor input = random_tensor(random, {40, 3, width}).to(dtype).slice(1, 1);
        const Tensor weight = random_tensor(random, {width}).to(dtype);
        const Tensor wide = input.to(at::kDouble);
        const Tensor exact = wide.div(wide.square().mean(-1, true).add(0.01).sqrt()).mul(weight);
        CHECK(agrees(cpu::rms_norm(input, weight, 0.01), exact, /*roundings=*/2));
      }
    }
  });
}

}  // namespace kvbench::kernels

#endif
