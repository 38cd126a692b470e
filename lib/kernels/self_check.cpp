#include "kernels/self_check.h"

#include <fmt/format.h>

#include "kernels/cpu/packed_weight.h"
#include "kernels/device.h"
#include "kernels/kernels.h"
#include "kernels/probes.h"

namespace kvbench::kernels {
namespace {

class SelfCheck {
 public:
  SelfCheck(const Kernels& kernels, at::Device device) : tuned_(kernels), device_(device) {}

  void run_round(Operation operation, int64_t round) {
    const int64_t head_dim = std::array{64, 128, 256, 16, 48}.at(round % 5);
    const int64_t group = 1 + round * 3 % 8;
    const at::ScalarType dtype = round % 2 == 0 ? at::kFloat : at::kBFloat16;
    switch (operation) {
      case Operation::kAttention:
        check_attention("attention", ragged_probe(random_, head_dim, group),
                        {.repeats = 1 + round % 2});
        check_attention("attention", shared_probe(random_, head_dim, group, round), {});
        check_attention("attention", private_probe(random_, head_dim, group, round), {});
        check_attention("prefill", prefill_probe(random_, head_dim, group, round),
                        {.column_sums = true, .entropy = true});
        check_attention("attention", biased_probe(head_dim, group, round), {});
        break;
      case Operation::kAttentionWeights:
        check_attention("weights", biased_probe(head_dim, group, round), {.column_sums = true});
        check_attention("weights", ragged_probe(random_, head_dim, group),
                        {.column_sums = true, .entropy = true, .repeats = 1 + round % 2});
        check_attention("weights", private_probe(random_, head_dim, group, round),
                        {.column_sums = true});
        break;
      case Operation::kRowMoves:
        check_moves(round % 2 == 0 ? head_dim : group);
        break;
      case Operation::kQuantize:
      case Operation::kDequantize:
        check_codes(operation, head_dim, std::array{2, 4, 8}.at(round % 3),
                    std::array<int64_t, 3>{1, 4, head_dim}.at(random_.below(3)));
        break;
      case Operation::kSampling:
        check_draws(3 * head_dim + round, dtype);
        break;
      case Operation::kGemm:
        check_gemm(1 + 7 * round, head_dim, dtype);
        break;
      case Operation::kCudaGraphs:
        check_graph();
        break;
      default:
        check_rows(operation,
                   random_tensor(random_, {group + 2, 3 * (2 + round), head_dim}).to(dtype));
    }
  }

  [[nodiscard]] const std::vector<KernelCheck>& checks() const { return checks_; }

 private:
  [[nodiscard]] Tensor send(const Tensor& host) const { return upload(host.clone(), device_); }

  AttentionProbe biased_probe(int64_t head_dim, int64_t group, int64_t round) {
    const auto make = round % 2 == 0 ? private_probe : shared_probe;
    return with_bias(random_, make(random_, head_dim, group, round));
  }

  void note(const std::string& name, double tolerance, const Tensor& actual,
            const Tensor& expected) {
    auto check = std::ranges::find(checks_, name, &KernelCheck::name);
    if (check == checks_.end()) check = checks_.insert(check, {name, tolerance});
    check->error = std::max(check->error, largest_difference(actual, expected));
  }

  void check_attention(std::string name, AttentionProbe probe, ProbeRun run) {
    // With bfloat16 keys, ATen rounds the queries, the weights and the output to bfloat16.
    const bool has_bfloat16 = std::ranges::any_of(probe.calls, [](const AttentionCall& call) {
      return call.cache.keys.scalar_type() == at::kBFloat16;
    });
    const bool may_round = has_bfloat16 && tuned_.rounds_attention();
    if (may_round) probe.queries.vectors = probe.queries.vectors.to(at::kBFloat16).to(at::kFloat);
    // The CPU kernels may round the weights too if the queries are bfloat16, as in a prefill.
    const bool is_loose = may_round || (has_bfloat16 && probe.calls[0].order == KeyOrder::kPrefill);
    if (is_loose) name += " in bfloat16";
    const auto [expected, expected_sums] = run_probe(reference_, probe, run);
    run.device = device_;
    const auto [actual, sums] = run_probe(tuned_, probe, run);
    note(name + ": output", is_loose ? 2e-2 : 5e-5, actual.output, expected.output);
    note(name + ": log-sum-exp", is_loose ? 1e-3 : 1e-4, actual.log_sum_exp, expected.log_sum_exp);
    if (run.entropy) note(name + ": entropy", 1e-4, actual.entropy, expected.entropy);
    if (run.column_sums) note(name + ": column sums", is_loose ? 2e-3 : 1e-3, sums, expected_sums);
  }

  // The input is a strided view, as the model's projections are.
  void check_rows(Operation operation, const Tensor& wider) {
    wider.select(2, 3).fill_(0.5);
    const auto inner = [](const Tensor& all) {
      return all.slice(0, 1, -1).slice(1, 0, all.size(1) / 3 * 2);
    };
    const Tensor host = inner(wider);
    const Tensor sent = inner(send(wider));
    if (operation == Operation::kRope) {
      const Tensor angles = random_tensor(random_, {host.size(0), host.size(2) / 2 - 2}, 3);
      const bool is_exact = host.scalar_type() == at::kFloat;
      note(is_exact ? "RoPE: float32" : "RoPE: bfloat16", is_exact ? 1e-6 : 1e-2,
           tuned_.rotate(sent, send(angles.cos()), send(angles.sin())),
           reference_.rotate(host, angles.cos(), angles.sin()));
    } else if (operation == Operation::kKeyNorms) {
      note("key norms", 1e-5, tuned_.norms(sent), reference_.norms(host));
    } else {
      const int64_t lag = host.size(1) % 4 == 0 ? host.size(1) / 4 : host.size(1) / 2;
      const Tensor spreads = reference_.lag_spreads(host, lag);
      // A channel with a narrow range makes a score large, so the error is measured relatively.
      const Tensor size = spreads.clamp_min(1);
      note("LagKV scores", 1e-5, tuned_.lag_spreads(sent, lag).cpu().div(size), spreads.div(size));
    }
  }

#ifdef KVBENCH_HIGHWAY
  void check_gemm(int64_t rows, int64_t depth, at::ScalarType dtype) {
    const Tensor input = random_tensor(random_, {rows, depth}).to(dtype);
    const Tensor weight = random_tensor(random_, {70, depth}).div(depth).to(at::kBFloat16);
    const bool is_exact = dtype == at::kFloat;
    note(is_exact ? "GEMM: float32" : "GEMM: bfloat16", is_exact ? 1e-6 : 4e-3,
         cpu::PackedWeight(weight, dtype, /*gated=*/false).multiply(input, {}, {}),
         input.to(at::kFloat).matmul(weight.to(at::kFloat).t()));
  }
#else
  void check_gemm(int64_t /*rows*/, int64_t /*depth*/, at::ScalarType /*dtype*/) {}
#endif

  void check_codes(Operation operation, int64_t channels, int64_t bits, int64_t parts) {
    const Tensor lows = random_tensor(random_, {3, parts});
    const Tensor steps = random_tensor(random_, {3, parts}).abs().div(1 << (bits - 1));
    steps[2].zero_();
    const Tensor table = at::stack({lows, steps}, 1).to(at::kHalf);
    Tensor ids = to_tensor(std::vector{1, 0, 2, 0, 1});
    const Tensor rows = random_tensor(random_, {5, channels});
    const Tensor codes = reference_.quantize(rows, {ids, table, bits});
    if (operation == Operation::kQuantize) {
      note("quantise", 0, tuned_.quantize(send(rows), {ids, send(table), bits}), codes);
      return;
    }
    ids[3] = -1;
    note("dequantise", 1e-6, tuned_.dequantize(send(codes), {ids, send(table), bits}),
         reference_.dequantize(codes, {ids, table, bits}));
  }

  // Row 0 gets source row 2, row 1 zeros, and source row 0 lands in row 2 + 2.
  void check_moves(int64_t width) {
    const Tensor source = random_tensor(random_, {3, width});
    const Tensor before = random_tensor(random_, {6, width});
    const Tensor sent = send(source);
    const Tensor target = send(before);
    const Tensor shift = send(at::full({1}, 2, at::kLong));
    const std::array<RowCopy, 3> copies{
        {{sent, {2}, target, {0}}, {{}, {}, target, {1}}, {sent, {0}, target, {2}, shift}}};
    tuned_.move_rows(copies);
    note("append, compact and overwrite", 0, target,
         at::stack({source[2], source[0].mul(0), before[2], before[3], source[0], before[5]}));
  }

  // Logits that were bfloat16 have many ties.
  void check_draws(int64_t vocabulary, at::ScalarType dtype) {
    const Tensor logits = random_tensor(random_, {2, vocabulary}, 3).to(dtype).to(at::kFloat);
    const Tensor best = logits.argmax(1);
    const std::array<Draw, 2> draws{
        {{1, 0.7, vocabulary, 0.95, random_.uniform()}, {0, 2, 20, 1, random_.uniform()}}};
    note("sampling", 0, tuned_.draw_tokens(send(logits), send(best), draws),
         reference_.draw_tokens(logits, best, draws));
  }

  void check_graph() {
    const Tensor weight = random_tensor(random_, {16, 16});
    const Tensor input = send(at::zeros({2, 3, 16}));
    CudaGraph graph(device_, [&] { return input.matmul(send(weight)); });
    const Tensor changed = random_tensor(random_, input.sizes());
    input.copy_(send(changed));
    graph.launch();
    note("graph launch", 1e-4, graph.result(), changed.matmul(weight));
  }

  const Kernels reference_{};
  const Kernels& tuned_;
  at::Device device_;
  Random random_{1};
  std::vector<KernelCheck> checks_;
};

}  // namespace

const char* name_of(Operation operation) {
  return std::array{"attention",  "attention_weights", "row_moves", "sampling",     "rope",
                    "quantize",   "dequantize",        "key_norms", "lagkv_scores", "gemm",
                    "cuda_graphs"}
      .at(static_cast<size_t>(operation));
}

std::vector<KernelCheck> check_operation(Operation operation, const Kernels& kernels,
                                         at::Device device, int64_t rounds) {
  SelfCheck self_check(kernels, device);
  try {
    for (int64_t round = 0; round < rounds; ++round) self_check.run_round(operation, round);
  } catch (const std::exception& error) {
    return {{.name = name_of(operation), .fault = first_line_of(error)}};
  }
  return self_check.checks();
}

std::vector<KernelCheck> check_kernels(const Kernels& kernels, at::Device device, int64_t rounds) {
  std::vector<Operation> operations(kGpuOperations.begin(), kGpuOperations.end());
  if (device.is_cpu()) {
    operations = {Operation::kAttention, Operation::kAttentionWeights, Operation::kRowMoves,
                  Operation::kRope,      Operation::kDequantize,       Operation::kSampling,
                  Operation::kGemm};
  }
  std::vector<KernelCheck> checks;
  for (const Operation operation : operations) {
    std::ranges::move(check_operation(operation, kernels, device, rounds),
                      std::back_inserter(checks));
  }
  return checks;
}

std::string first_failure(const std::vector<KernelCheck>& checks) {
  const auto failed = std::ranges::find_if_not(checks, &KernelCheck::passed);
  if (failed == checks.end()) return "";
  if (!failed->fault.empty()) return failed->fault;
  return fmt::format("\"{}\" differs from its reference by {:.2g}, where {} is allowed",
                     failed->name, failed->error, failed->tolerance);
}

}  // namespace kvbench::kernels
