// Compares the GPU code with the CPU's, on a real GPU in a CUDA build and else on the stand-in.
#include <cstdlib>

#include "cuda/device_runs.h"
#include "kernels/codecs.h"
#include "kernels/device.h"
#include "kernels/gpu_log.h"
#include "model/doctor.h"
#include "support/sink_logits.h"

namespace kvbench::kernels {
namespace {

const std::vector<std::string> kSettings{"auto", "aten", "own"};

bool lacks_gpu() {
  if (accelerator()->device_count() > 0) return false;
  if (std::getenv("KVBENCH_REQUIRE_GPU") != nullptr) FAIL("the machine shows no GPU");
  std::puts("SKIPPED: the machine shows no GPU");
  return true;
}

// A GPU rounds differently from the CPU, so a near tie may make a cell differ on one context. Such
// a cell must agree on two further contexts. The stand-in rounds as the CPU does.
void check_as_on_cpu(const engine::Request& request, int64_t tokens,
                     const engine::EngineOptions& options, const model::Model& model) {
  const std::vector<engine::Outcome> actual =
      answers(random_tokens(1, tokens), request, options, model);
  const std::vector<engine::Outcome> expected = answers(random_tokens(1, tokens), request, options);
  engine::Request one = request;
  for (size_t cell = 0; cell < request.cells.size(); ++cell) {
    one.cells = {request.cells[cell]};
    const bool differs = actual[cell].kept_hash != expected[cell].kept_hash ||
                         actual[cell].tokens != expected[cell].tokens;
    if (!differs || !model.options().device().is_cuda()) {
      check_equal(one, {actual[cell]}, {expected[cell]});
      continue;
    }
    MESSAGE(one.cells[0].press.spec, " differs from the CPU, and is tried on two more contexts");
    for (const Tokens& context : {random_tokens(4, tokens), random_tokens(5, tokens)}) {
      check_equal(one, answers(context, one, options, model), answers(context, one, options));
    }
  }
}

}  // namespace

TEST_CASE("every kernel matches its reference") {
  if (lacks_gpu()) return;
  std::vector<size_t> counts;
  model::check_device("cuda", kThoroughRounds, [&](const std::string& title, const auto& checks) {
    counts.push_back(checks.size());
    for (const KernelCheck& check : checks) {
      INFO(title, ": ", check.name);
      CHECK(check.fault == "");
      CHECK(check.error <= check.tolerance);
    }
  });
  CHECK(counts == std::vector<size_t>{28, 1, 22});
}

TEST_CASE("each serving format codes and restores rows as on the CPU") {
  if (lacks_gpu()) return;
  using enum Codec::Format;
  const auto model = load_on_gpu("tiny.pt", "float32");  // which chooses the device's kernels
  Random random(7);
  const Tensor rows = random_tensor(random, {5, 64}, 3);
  for (const Codec::Format format : {kFp8, kQ8, kQ4, kNvfp4, kLevels, kRange}) {
    const Codec codec(format, 64, 3);
    const auto restored_on = [&](at::Device device) {
      const Tensor exact = rows.to(device);
      return restore({encode(hadamard(exact, 32), codec), codec, 32, exact, {{2, 2}}});
    };
    CHECK(largest_difference(restored_on(model->options().device()), restored_on(at::kCPU)) < 1e-5);
  }
}

TEST_CASE("each backend gives a sink logit its share") {
  if (lacks_gpu()) return;
  accelerator()->select(find_device("cuda"));
  for (const Backend backend : {Backend::kAten, Backend::kOwn}) {
    for (const int64_t round : {2, 3, 4}) {
      check_sink_logits(accelerator()->kernels(backend), find_device("cuda"), round, 0x1p-6);
    }
  }
}

TEST_CASE(
    "every press keeps and answers what it does on the CPU, on each backend, in both engines") {
  if (lacks_gpu()) return;
  const Scratch folder;
  const engine::Request request = every_press_request(folder, tiny_model().manifest());
  for (const std::string& setting : kSettings) {
    CAPTURE(setting);
    const auto model = load_on_gpu("tiny.pt", "float32", setting);
    check_as_on_cpu(request, 64, {}, *model);
    // Auto only mixes the kernels of the other two, so one engine is enough for it.
    if (setting != "auto") check_as_on_cpu(request, 64, {.share = false}, *model);
    CHECK(gpu_log().warnings.empty());
  }
}

TEST_CASE("kept sets that end within a byte, or leave a sliding window, are those of the CPU") {
  if (lacks_gpu()) return;
  engine::Request request{.question = random_tokens(2, 3),
                          .decoding = {.max_new_tokens = 3, .ignore_eos = true},
                          .evidence = {0, 20, 68}};
  for (const char* press : {"none", "streaming_llm", "adakv(knorm)", "key_rerotation(keydiff)"}) {
    for (const double ratio : {0.3, 0.7}) request.cells.push_back(cell_of(press, ratio));
  }
  const Tokens context = random_tokens(1, 69);
  for (const char* file : {"tiny.pt", "tiny_mistral.pt"}) {
    const auto on_gpu = load_on_gpu(file, "float32");
    const auto on_cpu = model::load_model(on_gpu->bundle(), {"cpu", "float32", 2});
    const std::vector<engine::Outcome> actual = answers(context, request, {}, *on_gpu);
    const std::vector<engine::Outcome> expected = answers(context, request, {}, *on_cpu);
    check_equal(request, actual, expected);
    CHECK(actual[5].metrics.at("evidence_kept") == expected[5].metrics.at("evidence_kept"));
  }
}

TEST_CASE("steps launched as a CUDA graph, diagnostics and sampling give what the CPU does") {
  if (lacks_gpu()) return;
  const engine::Request request{.question = random_tokens(2, 3),
                                .cells = {cell_of("none", 0), cell_of("adakv(knorm)", 0.5)},
                                .decoding = {.max_new_tokens = 44, .ignore_eos = true},
                                .evidence = {7, 8},
                                .restore_evidence = true};
  const engine::EngineOptions options{
      .sampling = {.temperature = 0.7, .top_k = 5}, .kl = true, .attention_loss = true};
  engine::Request greedy = request;
  greedy.decoding.max_new_tokens = 12;
  const Tokens context = random_tokens(1, 40);
  const auto expected = answers(context, greedy, {.kl = true, .attention_loss = true})[1].metrics;
  for (const std::string& setting : kSettings) {
    CAPTURE(setting);
    const auto model = load_on_gpu("tiny.pt", "float32", setting);
    check_as_on_cpu(setting == "auto" ? request : greedy, 40, options, *model);
    CHECK(gpu_log().used_cuda_graphs);
    const auto actual =
        answers(context, greedy, {.kl = true, .attention_loss = true}, *model)[1].metrics;
    for (const char* name : {"kl", "attention_loss"}) {
      CHECK(actual.at(name) == doctest::Approx(expected.at(name)).epsilon(1e-3));
    }
  }
}

TEST_CASE("quantised cells run as a CUDA graph, and count the bytes of the CPU's packed codes") {
  if (lacks_gpu()) return;
  // The answer is long enough for the caches to grow, both inside a graph and between two.
  engine::Request request{.question = random_tokens(2, 3),
                          .decoding = {.max_new_tokens = 44, .ignore_eos = true}};
  for (const char* press :
       {"quantize(knorm, bits=8)", "quantize(adakv(keydiff), bits=8)",
        "quantize(tova, bits=8, rotate=true, value_scheme=none, boundary_layers=1)",
        "quantize(knorm, scheme=fp8, value_scheme=slot, value_bits=4)", "knorm"}) {
    request.cells.push_back(cell_of(press, 0.5));
  }
  const Tokens context = random_tokens(1, 40);
  // A given continuation keeps a near tie from changing what follows.
  request.decoding.continuation = random_tokens(3, 44);
  const auto model = load_on_gpu("tiny.pt", "float32");
  const std::vector<engine::Outcome> actual = answers(context, request, {}, *model);
  const std::vector<engine::Outcome> expected = answers(context, request);
  CHECK(gpu_log().used_cuda_graphs);
  CHECK(gpu_log().warnings.empty());
  check_equal(request, actual, expected);
  for (size_t cell = 0; cell < actual.size(); ++cell) {
    CHECK(actual[cell].bytes.held == expected[cell].bytes.held);
  }
}

TEST_CASE("experts give what the CPU does, in a prefill and in CUDA graphs of one or more rows") {
  if (lacks_gpu()) return;
  const auto on_gpu = load_on_gpu("tiny_qwen3_moe.pt", "float32", "aten");
  const auto on_cpu = model::load_model(on_gpu->bundle(), {"cpu", "float32", 2});
  // The context goes through grouped GEMMs. One row copies its experts, and two run all of them.
  const Tokens context = random_tokens(1, 270);
  engine::Request request{.question = random_tokens(2, 3),
                          .decoding = {.max_new_tokens = 12, .ignore_eos = true}};
  for (const char* press : {"none", "streaming_llm"}) {
    request.cells.push_back(cell_of(press, 0.5));
    gpu_log().used_cuda_graphs = false;
    check_equal(request, answers(context, request, {.prefill_chunk = 512}, *on_gpu),
                answers(context, request, {}, *on_cpu));
    CHECK(gpu_log().used_cuda_graphs);
    CHECK(gpu_log().warnings.empty());
  }
}

TEST_CASE(
    "in bfloat16, each backend's logits are those of masking in float32, in CUDA graphs too") {
  if (lacks_gpu()) return;
  const Tokens context = random_tokens(1, 70);
  const engine::Request request{
      .question = random_tokens(2, 3),
      .cells = {cell_of("observed_attention", 0.5), cell_of("lagkv(lag_size=8)", 0.5)},
      .decoding = {.max_new_tokens = 12, .ignore_eos = true}};
  const auto exact =
      model::load_model(model::Bundle(test_model_file("tiny_llama3.pt")), {"cpu", "float32", 2});
  const std::vector<engine::Outcome> on_cpu = answers(context, request, {}, *exact);
  for (const std::string& setting : kSettings) {
    const auto model = load_on_gpu("tiny_llama3.pt", "auto", setting);
    for (const bool share : {true, false}) {
      INFO(setting, share ? ", shared" : ", alone");
      const std::vector<engine::Outcome> outcomes =
          answers(context, request, {.share = share}, *model);
      for (size_t cell = 0; cell < outcomes.size(); ++cell) {
        const engine::Outcome& outcome = outcomes[cell];
        REQUIRE(outcome.error == "");
        const Tokens fed(outcome.tokens.begin(), outcome.tokens.end() - 1);
        const DensePass dense = dense_pass(*exact, joined({context, request.question, fed}),
                                           hiding_evicted(outcome.kept, 70, 84));
        CHECK(logit_error(outcome.first_logits, dense.logits[72]) < 0.25);
        CHECK(logit_error(outcome.last_logits, dense.logits[-1]) < 0.25);
        const Tensor swapped = marks_of(outcome.kept[1], 70).ne(marks_of(on_cpu[cell].kept[1], 70));
        CHECK(swapped.mean(at::kDouble).item<double>() < 0.1);
      }
    }
    CHECK(gpu_log().used_cuda_graphs);
    CHECK(gpu_log().warnings.empty());
  }
}

}  // namespace kvbench::kernels
