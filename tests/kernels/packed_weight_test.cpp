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

void check_random_experts(Random& random, int64_t rows, at::ScalarType dtype, float limit) {
  constexpr int64_t kExperts = 5;
  constexpr int64_t kWidth = 64;
  constexpr int64_t kInner = 38;
  INFO(rows, " rows of ", dtype, ", limit ", limit);
  const Tensor gate_up = random_tensor(random, {kExperts, 2 * kInner, kWidth}).to(at::kBFloat16);
  const Tensor down = random_tensor(random, {kExperts, kWidth, kInner}).div(8).to(dtype);
  const Tensor gate_up_bias = random_tensor(random, {kExperts, 2 * kInner}).to(dtype);
  const Tensor down_bias = random_tensor(random, {kExperts, kWidth}).to(dtype);
  const Tensor input = random_tensor(random, {rows, kWidth}).div(2).to(dtype);
  // No row chooses expert 0, so its weights must not matter.
  const Tensor choices =
      random_tensor(random, {rows, kExperts - 1}).argsort().slice(1, 0, 3).add(1);
  gate_up[0].fill_(NAN);
  const Tensor shares = random_tensor(random, {rows, 3}).softmax(1);

  const auto linear = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    const Tensor own = weight.to(at::kDouble).index({choices});
    return own.matmul(x.to(at::kDouble).unsqueeze(3)).squeeze(3).add(bias.index({choices}));
  };
  const std::vector<Tensor> halves = linear(input.unsqueeze(1), gate_up, gate_up_bias).chunk(2, 2);
  const Tensor gate = limit > 0 ? halves[0].clamp_max(limit) : halves[0];
  const Tensor up = limit > 0 ? halves[1].clamp(-limit, limit).add(1) : halves[1];
  const Tensor inner = gate.mul(limit > 0 ? 1.702 : 1).sigmoid().mul(gate).mul(up);
  const Tensor exact = linear(inner, down, down_bias).mul(shares.unsqueeze(2)).sum(1);

  const PackedWeight first(gate_up, dtype, /*gated=*/true, limit);
  const PackedWeight second(down, dtype, /*gated=*/false);
  const cpu::Experts experts{first, gate_up_bias, second, down_bias};
  const Tensor output = cpu::mix_experts(experts, input, choices, shares);
  CHECK((output.scalar_type() == dtype));
  CHECK(output.sub(exact).abs().max().div(exact.abs().max()).item<double>() <
        (dtype == at::kFloat ? 1e-5 : 1e-2));
  CHECK(cpu::mix_experts(experts, input.slice(0, -1), choices.slice(0, -1), shares.slice(0, -1))
            .equal(output.slice(0, -1)));
}

}  // namespace

TEST_CASE("experts match float64, and a row's result does not depend on its batch") {
  for_each_target([] {
    Random random(8);
    for (const int64_t rows : {1, 7, 90}) {
      for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
        for (const float limit : {0.0F, 1.5F}) check_random_experts(random, rows, dtype, limit);
      }
    }
  });
}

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
