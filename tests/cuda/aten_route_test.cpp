// Checks which operators the ATen backend uses, and that it is right for all that the engine asks.
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_forward.h>

#include "cuda/device_runs.h"
#include "cuda/stand_in.h"
#include "kernels/aten/kernels.h"
#include "kernels/device.h"
#include "kernels/gpu_log.h"

namespace kvbench::kernels {
namespace {

// Repeats each call on the CPU with the reference, which reads the positions and ignores KeyOrder.
struct Compared : aten::AtenKernels {
  void attend(const Queries& queries, std::span<const AttentionCall> calls,
              Attention& state) const override {
    if (stand_in().is_capturing) {
      AtenKernels::attend(queries, calls, state);
      return;
    }
    const Queries on_cpu{queries.vectors.cpu(), queries.positions.cpu(), queries.scale,
                         queries.window};
    std::vector<AttentionCall> copies(calls.begin(), calls.end());
    for (AttentionCall& call : copies) {
      for (Tensor* tensor : {&call.cache.keys, &call.cache.values, &call.cache.positions,
                             &call.cache.bias, &call.pages.flags, &call.column_sums}) {
        if (tensor->defined()) *tensor = tensor->cpu();
      }
      // ATen's operator takes a bias only in the type of the keys.
      if (Tensor& bias = call.cache.bias; bias.defined())
        bias = bias.to(call.cache.keys.scalar_type()).to(at::kFloat);
      for (QueryRange& range : call.ranges) {
        if (!range.visible.defined()) continue;
        const Tensor slots = at::arange(call.cache.keys.size(0));
        const Tensor bytes = range.visible.cpu().index_select(0, slots.bitwise_right_shift(3));
        range.visible = bytes.bitwise_right_shift(slots.bitwise_and(7)).bitwise_and(1).eq(1);
      }
    }
    Attention expected(on_cpu, state.entropy.defined());
    expected.output = state.output.cpu();
    expected.log_sum_exp = state.log_sum_exp.cpu();
    Kernels().attend(on_cpu, copies, expected);

    AtenKernels::attend(queries, calls, state);
    const double size = expected.output.abs().max().item<double>() + 1;
    output_error = std::max(output_error, largest_difference(state.output, expected.output) / size);
    const auto note = [&](const Tensor& actual, const Tensor& wanted) {
      if (actual.defined()) other_error = std::max(other_error, largest_difference(actual, wanted));
    };
    note(state.log_sum_exp, expected.log_sum_exp);
    note(state.entropy, expected.entropy);
    for (size_t i = 0; i < calls.size(); ++i) note(calls[i].column_sums, copies[i].column_sums);
  }

  mutable double output_error = 0;
  mutable double other_error = 0;
};

}  // namespace

TEST_CASE("the stand-in has the traps of the real operators") {
  const at::TensorOptions half = at::device(find_device("cuda")).dtype(at::kBFloat16);
  const auto ints = [&](const std::vector<int32_t>& values) {
    return to_tensor(values, half.device());
  };
  // With keys of zeros, a row's log-sum-exp is the logarithm of the number of keys that it sees.
  const auto flash = [&](const Tensor& rows) {
    return std::get<1>(at::_flash_attention_forward(
        rows.slice(0, 0, 3), rows, rows, ints({0, 2, 3}), ints({0, 5, 6}), 2, 4, 0, true, false, 1,
        std::nullopt, std::nullopt, ints({4, 0})));
  };
  const Tensor seen = to_tensor(std::vector{3.0, 4.0, kInfinity}).unsqueeze(0);
  CHECK(largest_difference(flash(at::zeros({6, 1, 8}, half)), seen.log()) < 1e-6);
  CHECK_THROWS_AS(flash(at::zeros({6, 1, 8}, half.dtype(at::kFloat))), c10::Error);

  const auto efficient = [&](int64_t key_heads, const Tensor& bias) {
    const Tensor keys = at::zeros({1, 5, key_heads, 8}, half);
    return std::get<1>(at::_efficient_attention_forward(at::zeros({1, 3, 2, 8}, half), keys, keys,
                                                        bias, {}, {}, {}, {}, 0, 0, true, 1));
  };
  const Tensor bias = at::full({1, 2, 3, 8}, -kInfinity, half).narrow(3, 0, 5);
  Tensor padded = at::full({1, 2, 32}, kInfinity);
  padded.narrow(2, 0, 3).zero_();
  CHECK(largest_difference(efficient(2, bias), padded) == 0);
  CHECK_THROWS_WITH(efficient(1, bias), doctest::Contains("grouped heads"));
  CHECK_THROWS_WITH(efficient(2, bias.contiguous()), doctest::Contains("not correctly aligned"));
}

TEST_CASE("in bfloat16, each call of ATen's attention matches the reference, for every press") {
  const Scratch folder;
  engine::Request request = every_press_request(folder, tiny_model().manifest());
  const char* file = "tiny.pt";
  SUBCASE("with full attention") {}
  SUBCASE("with a sliding window") {
    file = "tiny_qwen2.pt";
    request = every_kind_of_cell({0.6});
    request.decoding.max_new_tokens = 4;
  }
  const Compared kernels;
  const Setting<const Kernels*> swapped(stand_in().aten_kernels, &kernels);
  const auto model = load_on_gpu(file, "bfloat16", "aten");
  const StandIn before = stand_in();
  for (const bool share : {true, false}) {
    for (const engine::Outcome& outcome :
         answers(random_tokens(1, 64), request, {.share = share}, *model)) {
      CHECK(outcome.error == "");
    }
  }
  CHECK(kernels.output_error < 1e-2);
  CHECK(kernels.other_error < 1e-3);
  CHECK(stand_in().own_launches == before.own_launches);
  CHECK(stand_in().dense_flash_calls > before.dense_flash_calls);
  CHECK(stand_in().ragged_flash_calls > before.ragged_flash_calls);
  CHECK(stand_in().efficient_calls > before.efficient_calls);
}

TEST_CASE("a step of any number of views runs one operator on the context and one on the tails") {
  const auto model = load_on_gpu("tiny.pt", "bfloat16");
  engine::Request request{.question = random_tokens(2, 3),
                          .cells = prefill_cells({0.3, 0.6}),
                          .decoding = {.ignore_eos = true}};
  for (const auto counter : {&StandIn::efficient_calls, &StandIn::ragged_flash_calls}) {
    const auto calls_for = [&](int64_t tokens) {
      request.decoding.max_new_tokens = tokens;
      return rise_of(counter, [&] { answers(random_tokens(1, 40), request, {}, *model); });
    };
    CHECK(calls_for(3) - calls_for(2) == model->layers());
  }
}

TEST_CASE("no cell moves the shared prefill off flash attention, or changes another's logits") {
  for (const std::string file : {"tiny.pt", "tiny_mistral.pt"}) {
    CAPTURE(file);
    const auto model = load_on_gpu(file.c_str(), "bfloat16");
    // With no question, the first logits come from the prefill.
    const auto first_logits = [&](const char* other) {
      const engine::Request request{.cells = {cell_of("none", 0), cell_of(other, 0.5)}};
      const std::vector<engine::Outcome> outcomes =
          answers(random_tokens(1, 70), request, {}, *model);
      CHECK(outcomes[1].error == "");
      return outcomes[0].first_logits;
    };
    const engine::TopLogits alone = first_logits("knorm");
    const StandIn before = stand_in();
    CHECK(first_logits("observed_attention") == alone);
    // Column sums take a second call.
    CHECK(stand_in().dense_flash_calls - before.dense_flash_calls == 2 * model->layers());
    CHECK(first_logits("entropy_budget") == alone);
    CHECK(stand_in().efficient_calls == before.efficient_calls);
  }
}

TEST_CASE("ATen's attention takes heads of any width, and memory linear in the context") {
  const Kernels& kernels = accelerator()->kernels(Backend::kAten);
  const ProbeRun run{.device = find_device("cuda"), .column_sums = true, .entropy = true};
  Random random(5);
  const auto peak_for = [&](int64_t tokens, int64_t width, int64_t window) {
    const Tensor positions = at::arange(tokens, at::kInt);
    const Tensor keys = random_tensor(random, {1, tokens, width});
    const AttentionProbe probe{
        {random_tensor(random, {tokens, 2, width}), positions, 1, window},
        {{KeyValues::dense(keys, keys, positions), {{0, tokens}}, {}, KeyOrder::kPrefill}}};
    stand_in().most_held = stand_in().held;
    const int64_t before = stand_in().held;
    const auto [actual, sums] = run_probe(kernels, probe, run);
    const auto [expected, expected_sums] = run_probe(Kernels(), probe, {at::kCPU, true, true});
    CHECK(largest_difference(actual.output, expected.output) < 1e-5);
    CHECK(largest_difference(actual.entropy, expected.entropy) < 1e-4);
    CHECK(largest_difference(sums, expected_sums) < 1e-3);
    return static_cast<double>(stand_in().most_held - before);
  };
  peak_for(600, 260, 100);
  CHECK(peak_for(2048, 6, 0) < 2.2 * peak_for(1024, 6, 0));
}

}  // namespace kvbench::kernels
