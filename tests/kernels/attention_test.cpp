#include "kernels/attention.h"

#include <cmath>
#include <numeric>

#include "kernels/reference/kernels.h"
#include "support/tensors.h"

#ifdef KVBENCH_HIGHWAY
#include <hwy/targets.h>
#endif

namespace kvbench {
namespace {

using Kernel = void (*)(const Queries&, std::span<const AttentionJob>, Attention&);

// Runs `check` on each instruction set that this processor has.
void for_each_target(const std::function<void()>& check) {
#ifdef KVBENCH_HIGHWAY
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    INFO(std::string(hwy::TargetName(target)));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
#else
  check();
#endif
}

struct Problem {
  Queries queries;
  AttentionJob job;
};

// Ragged heads with gaps between them, shuffled positions, and readers of every size. The gaps
// hold NaN, so reading one shows.
Problem random_problem(Random& random) {
  const auto one_of = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[random.below(std::ssize(choices))];
  };
  const int64_t head_dim = one_of({16, 48, 64, 128});
  const int64_t group = one_of({1, 2, 3, 4, 8});
  Problem problem;
  KeyValues& cache = problem.job.cache;
  std::vector<int32_t> positions;
  for (int64_t heads = 1 + random.below(3); heads > 0; --heads) {
    std::vector<int32_t> own(one_of({0, 1, 5, 63, 64, 65, 130, 200}));
    std::iota(own.begin(), own.end(), 0);
    random.shuffle(own);
    cache.heads.push_back({std::ssize(positions), std::ssize(own)});
    positions.insert(positions.end(), own.begin(), own.end());
    positions.push_back(-1);
  }
  const int64_t slots = std::ssize(positions);
  cache.positions = to_tensor(positions);
  const at::ScalarType dtype = random.below(3) == 0 ? at::kBFloat16 : at::kFloat;
  const Tensor gaps = cache.positions.lt(0).unsqueeze(1);
  cache.keys = random_tensor(random, {slots, head_dim}, 3).masked_fill(gaps, NAN).to(dtype);
  cache.values = random_tensor(random, {slots, head_dim}).masked_fill(gaps, NAN).to(dtype);

  std::vector<int32_t> query_positions;
  for (int64_t readers = 1 + random.below(4); readers > 0; --readers) {
    Reader reader{std::ssize(query_positions), one_of({1, 1, 2, 7, 33, 70})};
    if (random.below(2) == 0) reader.visible = random_tensor(random, {slots}).gt(0.3);
    const auto first = static_cast<int32_t>(random.below(200));
    for (int32_t row = 0; row < reader.rows; ++row) query_positions.push_back(first + row);
    problem.job.readers.push_back(reader);
  }
  problem.queries = {
      random_tensor(random,
                    {std::ssize(query_positions), std::ssize(cache.heads) * group, head_dim}, 3),
      to_tensor(query_positions), 1 / std::sqrt(static_cast<float>(head_dim)), one_of({0, 0, 40})};
  return problem;
}

struct Result {
  Attention attention;
  Tensor column_sums;
};

Result run(Kernel kernel, Problem problem, bool statistics) {
  const int64_t group = problem.queries.vectors.size(1) / std::ssize(problem.job.cache.heads);
  if (statistics) problem.job.column_sums = at::zeros({problem.job.cache.keys.size(0), group});
  Attention attention(problem.queries, statistics);
  kernel(problem.queries, {&problem.job, 1}, attention);
  return {attention, problem.job.column_sums};
}

// Keys ln 1, ln 3, ln 4 and values 8, 16, 0 in the first channel, and a unit query at positions 1
// and 2. The weights are (1/4, 3/4, 0) and (1/8, 3/8, 4/8).
Problem worked_example() {
  const auto first_channel = [](const std::vector<float>& values) {
    Tensor rows = at::zeros({1, std::ssize(values), 16});
    rows.select(2, 0).copy_(to_tensor(values));
    return rows;
  };
  return {{first_channel({1, 1}).view({2, 1, 16}), at::arange(1, 3, at::kInt)},
          {KeyValues::dense(first_channel({0, std::log(3.0F), std::log(4.0F)}),
                            first_channel({8, 16, 0}), at::arange(3, at::kInt)),
           {{0, 2}}}};
}

bool is_near(const Tensor& actual, const std::vector<double>& expected) {
  return largest_difference(actual.flatten(), to_tensor(expected)) < 1e-5;
}

}  // namespace

TEST_CASE("attention gives the figures of an example worked by hand") {
  for (const Kernel kernel : {Kernel{attend}, Kernel{reference::attend}}) {
    Problem problem = worked_example();
    const Result whole = run(kernel, problem, true);
    CHECK(is_near(whole.attention.output.select(2, 0), {14, 7}));
    CHECK(is_near(whole.attention.log_sum_exp, {std::log(4), std::log(8)}));
    CHECK(is_near(whole.attention.entropy, {0.562335, 0.974315}));
    CHECK(is_near(whole.column_sums, {0.375, 1.125, 0.5}));

    problem.queries.window = 2;
    CHECK(is_near(run(kernel, problem, false).attention.output.select(2, 0), {14, 48.0 / 7}));

    problem.job.readers[0].visible = at::arange(3).eq(2);
    const Attention last_only = run(kernel, problem, false).attention;
    CHECK(is_near(last_only.output.select(2, 0), {0, 0}));
    CHECK(is_near(last_only.log_sum_exp, {-kInfinity, std::log(4)}));
  }
}

TEST_CASE("tuned attention matches the reference on every instruction set") {
  Random random(1);
  for (int trial = 0; trial < 120; ++trial) {
    CAPTURE(trial);
    const Problem problem = random_problem(random);
    const Result expected = run(reference::attend, problem, true);
    for_each_target([&] {
      const Result actual = run(attend, problem, true);
      CHECK(largest_difference(actual.attention.output, expected.attention.output) < 2e-5);
      CHECK(largest_difference(actual.attention.log_sum_exp, expected.attention.log_sum_exp) <
            5e-5);
      CHECK(largest_difference(actual.attention.entropy, expected.attention.entropy) < 5e-5);
      CHECK(largest_difference(actual.column_sums, expected.column_sums) < 2e-4);
      CHECK(run(attend, problem, false).attention.output.equal(actual.attention.output));
    });
  }
}

TEST_CASE("attention over two parts of the keys merges into that over all") {
  Random random(2);
  for (int trial = 0; trial < 20; ++trial) {
    Problem problem = random_problem(random);
    for (Reader& reader : problem.job.readers) reader.visible = Tensor();
    const Attention whole = run(reference::attend, problem, false).attention;
    const Tensor part = random_tensor(random, {problem.job.cache.keys.size(0)}).gt(0);
    Attention merged(problem.queries);
    for (const Tensor& visible : {part, part.logical_not()}) {
      for (Reader& reader : problem.job.readers) reader.visible = visible;
      attend(problem.queries, {&problem.job, 1}, merged);
    }
    CHECK(largest_difference(merged.output, whole.output) < 2e-5);
    CHECK(largest_difference(merged.log_sum_exp, whole.log_sum_exp) < 5e-5);
  }
}

TEST_CASE("logits far beyond the range of exp stay finite, and a NaN key shows") {
  for (const int64_t copies : {1, 20}) {  // few rows and many take different kernels
    Problem problem = worked_example();
    problem.queries.vectors = problem.queries.vectors.repeat({1, copies, 1}).mul(1e4);
    for_each_target([&] {
      const Tensor output = run(attend, problem, false).attention.output;
      CHECK(is_near(output.select(1, 0).select(1, 0), {16, 0}));
    });
    problem.job.cache.keys[2].fill_(NAN);
    for_each_target([&] {
      const Tensor spoilt = run(attend, problem, false).attention.output.isnan().flatten(1).all(1);
      CHECK(to_vector<int32_t>(spoilt) == std::vector{0, 1});
    });
  }
}

TEST_CASE("shapes that do not fit never reach a kernel") {
  Problem long_head = worked_example();
  long_head.job.cache.heads[0].length = 4;
  CHECK_THROWS_AS(run(attend, long_head, false), c10::Error);
  Problem short_view = worked_example();
  short_view.job.readers[0].visible = at::ones({2}, at::kBool);
  CHECK_THROWS_AS(run(attend, short_view, false), c10::Error);
  Problem missing_row = worked_example();
  missing_row.job.readers[0].rows = 3;
  CHECK_THROWS_AS(run(attend, missing_row, false), c10::Error);
}

}  // namespace kvbench
