#include "kernels/attention.h"

#include <ATen/Parallel.h>

#include <cmath>

#include "kernels/kernels.h"
#include "kernels/self_check.h"
#include "support/sink_logits.h"
#include "support/targets.h"

namespace kvbench::kernels {
namespace {

const Kernels& tuned() { return kernels_of(at::kCPU); }

// Keys ln 1, ln 3, ln 4 and values 8, 16, 0 in the first channel, and a unit query at positions 1
// and 2. The weights are (1/4, 3/4, 0) and (1/8, 3/8, 4/8).
AttentionProbe worked_example() {
  const auto first_channel = [](const std::vector<float>& values) {
    Tensor rows = at::zeros({1, std::ssize(values), 16});
    rows.select(2, 0).copy_(to_tensor(values));
    return rows;
  };
  return {{first_channel({1, 1}).view({2, 1, 16}), at::arange(1, 3, at::kInt)},
          {{KeyValues::dense(first_channel({0, std::log(3.0F), std::log(4.0F)}),
                             first_channel({8, 16, 0}), at::arange(3, at::kInt)),
            {{0, 2}}}}};
}

bool is_near(const Tensor& actual, const std::vector<double>& expected) {
  return largest_difference(actual.flatten(), to_tensor(expected)) < 1e-5;
}

}  // namespace

TEST_CASE("attention gives the figures of an example worked by hand") {
  const Kernels reference;
  for (const Kernels* kernels : {&tuned(), &reference}) {
    AttentionProbe probe = worked_example();
    const auto [whole, sums] = run_probe(*kernels, probe, {.column_sums = true, .entropy = true});
    CHECK(is_near(whole.output.select(2, 0), {14, 7}));
    CHECK(is_near(whole.log_sum_exp, {std::log(4), std::log(8)}));
    CHECK(is_near(whole.entropy, {0.562335, 0.974315}));
    CHECK(is_near(sums, {0.375, 1.125, 0.5}));

    probe.queries.window = 2;
    CHECK(is_near(run_probe(*kernels, probe).attention.output.select(2, 0), {14, 48.0 / 7}));

    probe.calls[0].ranges[0].visible = at::arange(3).eq(2);
    const Attention last_only = run_probe(*kernels, probe).attention;
    CHECK(is_near(last_only.output.select(2, 0), {0, 0}));
    CHECK(is_near(last_only.log_sum_exp, {-kInfinity, std::log(4)}));
  }
}

TEST_CASE("a bias is added to an entry's logit, and a query reads only the pages that it chose") {
  const Kernels reference;
  for (const Kernels* kernels : {&tuned(), &reference}) {
    AttentionProbe probe = worked_example();
    // The weights become (3/6, 3/6, 0) and (3/8, 3/8, 2/8).
    probe.calls[0].cache.bias = to_tensor(std::vector<float>{3, 1, 0.5}).log();
    CHECK(is_near(run_probe(*kernels, probe).attention.output.select(2, 0), {12, 9}));
    // The first row reads the page {0, 1}, and the second the page {2}.
    probe.calls[0].pages = {at::ones({2}, at::kBool).diag().view({1, 1, 2, 2}), 2};
    const Attention paged = run_probe(*kernels, probe).attention;
    CHECK(is_near(paged.output.select(2, 0), {12, 0}));
    CHECK(is_near(paged.log_sum_exp, {std::log(6), std::log(2)}));
  }
}

TEST_CASE("the tuned kernels match the reference on every instruction set") {
  for_each_target([] {
    const std::vector<KernelCheck> checks = check_kernels(tuned(), at::kCPU, 3 * kThoroughRounds);
    CHECK(checks.size() >= 11);
    for (const KernelCheck& check : checks) {
      CAPTURE(check.name);
      CHECK(check.fault == "");
      CHECK(check.error <= check.tolerance);
    }
  });
}

TEST_CASE("with bfloat16 queries, only the weights of the values are rounded") {
  for_each_target([] {
    Random random(3);
    for (int trial = 0; trial < 60; ++trial) {
      const int64_t head_dim = std::array{64, 48, 96, 32, 128}.at(trial % 5);
      AttentionProbe probe = trial % 4 == 0 ? prefill_probe(random, head_dim, 3, trial / 4)
                                            : ragged_probe(random, head_dim, 3);
      probe.queries.vectors = probe.queries.vectors.to(at::kBFloat16).to(at::kFloat);
      const ProbeRun run{.column_sums = true, .entropy = true};
      const auto [actual, sums] = run_probe(tuned(), probe, run);
      const auto [expected, expected_sums] = run_probe(Kernels(), probe, run);
      CHECK(largest_difference(actual.output, expected.output) < 0x1p-8);  // values are below 1
      CHECK(largest_difference(actual.log_sum_exp, expected.log_sum_exp) < 1e-4);
      CHECK(largest_difference(actual.entropy, expected.entropy) < 1e-4);
      CHECK(largest_difference(sums, expected_sums) < 1e-3);
    }
  });
}

TEST_CASE("keys that are split among threads give the attention over all") {
  const int threads = at::get_num_threads();
  at::set_num_threads(2);
  for_each_target([] {
    Random random(4);
    for (int trial = 0; trial < 40; ++trial) {
      const AttentionProbe probe = ragged_probe(random, 32, 1 + trial % 4);
      const Attention actual = run_probe(tuned(), probe, {.repeats = 2}).attention;
      const Attention expected = run_probe(Kernels(), probe, {.repeats = 2}).attention;
      CHECK(largest_difference(actual.output, expected.output) < 5e-5);
      CHECK(largest_difference(actual.log_sum_exp, expected.log_sum_exp) < 1e-4);
    }
  });
  at::set_num_threads(threads);
}

TEST_CASE("attention over two parts of the keys merges into that over all") {
  Random random(2);
  for (int trial = 0; trial < 20; ++trial) {
    AttentionProbe probe = ragged_probe(random, 32, 3);
    probe.calls.resize(1);
    std::vector<QueryRange>& ranges = probe.calls[0].ranges;
    for (QueryRange& range : ranges) range.visible = Tensor();
    const Attention whole = run_probe(Kernels(), probe).attention;
    const Tensor part = random_tensor(random, probe.calls[0].cache.positions.sizes()).gt(0);
    Attention merged(probe.queries);
    for (const Tensor& visible : {part, part.logical_not()}) {
      for (QueryRange& range : ranges) range.visible = visible;
      attend(probe.queries, probe.calls, merged);
    }
    CHECK(largest_difference(merged.output, whole.output) < 2e-5);
    CHECK(largest_difference(merged.log_sum_exp, whole.log_sum_exp) < 5e-5);
  }
}

TEST_CASE("a sink logit takes its share of the output, the column sums and the entropy") {
  for (int64_t round = 0; round < 7; ++round) {
    check_sink_logits(Kernels(), at::kCPU, round, 1e-5);
    for_each_target([&] { check_sink_logits(tuned(), at::kCPU, round, 0x1p-8); });
  }
}

TEST_CASE("logits far beyond the range of exp stay finite, and a NaN key shows") {
  for (const int64_t copies : {1, 20}) {  // few rows and many take different kernels
    AttentionProbe probe = worked_example();
    probe.queries.vectors = probe.queries.vectors.repeat({1, copies, 1}).mul(1e4);
    const auto output = [&] { return run_probe(tuned(), probe).attention.output; };
    for_each_target([&] { CHECK(is_near(output().select(1, 0).select(1, 0), {16, 0})); });
    probe.calls[0].cache.keys[2].fill_(NAN);
    for_each_target([&] {
      CHECK(to_vector<int32_t>(output().isnan().flatten(1).all(1)) == std::vector{0, 1});
    });
  }
}

TEST_CASE("shapes that do not fit never reach a kernel") {
  AttentionProbe probe = worked_example();
  AttentionCall& call = probe.calls[0];
  SUBCASE("a long head") { call.cache.heads[0].length = 4; }
  SUBCASE("a short mask") { call.ranges[0].visible = at::ones({2}, at::kBool); }
  SUBCASE("a missing row") { call.ranges[0].rows = 3; }
  Attention state(probe.queries);
  CHECK_THROWS_AS(attend(probe.queries, probe.calls, state), c10::Error);
}

}  // namespace kvbench::kernels
