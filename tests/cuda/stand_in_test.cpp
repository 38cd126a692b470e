// Tests what only the stand-in can observe: synchronisation, memory, CUDA graphs and faults.
#include "cuda/stand_in.h"

#include <c10/core/InferenceMode.h>
#include <sys/mman.h>

#include <list>

#include "cuda/device_runs.h"
#include "cuda/emulation.h"
#include "engine/prefill/shared_prefill.h"
#include "kernels/aten/kernels.h"
#include "kernels/device.h"
#include "kernels/gpu_log.h"
#include "kernels/kernels.h"
#include "run/plan/placement.h"
#include "support/variable.h"

namespace kvbench::kernels {

TEST_CASE("the emulation and the stand-in refuse what a GPU would") {
  CHECK_THROWS(cuda::run_grid(1, 0, [] {
    if (cuda::threadIdx.x == 5) cuda::__syncthreads();
  }));
  const Tensor sent = upload(at::ones({3}), find_device("cuda"));
  CHECK_THROWS_AS(sent.add(at::ones({3})), c10::Error);
  CHECK_THROWS_AS(CudaGraph(sent.device(), [&] { return sent.mul(sent.sum().item()); }),
                  c10::Error);
}

TEST_CASE("a device is named, or the message says what is missing") {
  CHECK(model::resolve_options({}).device == "cuda:0");
  CHECK(model::resolve_options({}).dtype == "bfloat16");
  CHECK(model::resolve_options({.device = "cpu"}).dtype == "float32");
  CHECK_THROWS_WITH_AS(find_device("cuda:1"), "device cuda:1: the machine's last GPU is cuda:0",
                       InputError);
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999", ""}) {
    CHECK_THROWS_WITH_AS(find_device(name), doctest::Contains("must be auto, cpu, cuda or"),
                         InputError);
  }
  const Setting<int64_t> none(stand_in().devices, 0);
  CHECK(model::resolve_options({}).device == "cpu");
  CHECK_THROWS_WITH_AS(find_device("cuda"), doctest::Contains("shows no GPU"), InputError);
  Accelerator* const installed = accelerator();
  install_accelerator(nullptr);
  CHECK_THROWS_WITH_AS(find_device("cuda"), doctest::Contains("build of kvbench has no"),
                       InputError);
  install_accelerator(installed);
}

TEST_CASE("a task takes the GPU of its rank on the node, unless the config names a device") {
  const Setting<int64_t> four(stand_in().devices, 4);
  const auto device_for = [](const char* configured) {
    run::Config config;
    config.machine.device = configured;
    run::take_shard("auto", config);
    return config.machine.device;
  };
  const std::vector<std::array<const char*, 3>> launchers{
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
      {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
      {"PMI_RANK", "PMI_SIZE", "SLURM_LOCALID"},
      {"RANK", "WORLD_SIZE", "LOCAL_RANK"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"}};
  for (const auto& names : launchers) {
    // The last task of the second of two nodes that have three each.
    const Variable rank(names[0], "5");
    const Variable size(names[1], "6");
    const Variable local_rank(names[2], "2");
    CHECK(device_for("auto") == "cuda:2");
    CHECK(device_for("cuda") == "cuda:2");
    CHECK(device_for("cuda:3") == "cuda:3");
    CHECK(device_for("cpu") == "cpu");
    // A scheduler may show each task only its own GPU.
    const Setting<int64_t> one(stand_in().devices, 1);
    CHECK(device_for("auto") == "cuda:0");
  }
  CHECK(run::parse_devices("all") ==
        std::vector<std::string>{"cuda:0", "cuda:1", "cuda:2", "cuda:3"});
  CHECK(run::parse_devices("3, cuda:1") == std::vector<std::string>{"cuda:3", "cuda:1"});
}

TEST_CASE("a decode step waits for the device only to learn its tokens") {
  engine::Request request{.question = random_tokens(2, 1), .decoding = {.ignore_eos = true}};
  for (const char* press :
       {"adakv(knorm)", "h2o", "h2o(positions=slot)", "cold_cache(l2)", "cold_cache(random)",
        "cold_cache(heavy_hitter)", "quantize(knorm, scheme=kivi, residual=2)", "quest(4)",
        "oracle_topk", "sparq(4, mean_value=true)"}) {
    request.cells.push_back(cell_of(press, 0.5));
  }
  const auto loaded = load_on_gpu("tiny.pt", "float32");
  const model::Model& model = *loaded;
  const auto waits_for = [&](int64_t tokens) {
    request.decoding.max_new_tokens = tokens;
    return rise_of(&StandIn::waits, [&] {
      for (const engine::Outcome& outcome : answers(random_tokens(1, 40), request, {}, model)) {
        CHECK(std::ssize(outcome.tokens) == tokens);
      }
    });
  };
  // Each further step reads back only the best logits and their ids, once for all cells.
  CHECK(waits_for(7) - waits_for(3) == 4);
}

TEST_CASE("a shared prefill waits twice, and further budgets of a scorer cost no launch") {
  const auto model = load_on_gpu("tiny.pt", "bfloat16");
  const Tokens context = random_tokens(1, 37);
  const auto rise_for = [&](int64_t StandIn::* counter, const std::vector<double>& ratios) {
    std::list<engine::Compression> compressions;
    std::vector<engine::Compression*> all;
    for (const char* press : {"random", "knorm", "tova", "adakv(snapkv(8))"}) {
      for (const double ratio : ratios)
        all.push_back(&compressions.emplace_back(cell_of(press, ratio)));
    }
    const c10::InferenceMode inference;
    return rise_of(counter, [&] { engine::SharedPrefill(*model, context, {}, all); });
  };
  // One wait is for the checks for NaN, and the other for the kept sets.
  CHECK(rise_for(&StandIn::waits, {0.2, 0.4, 0.6, 0.8}) == 2);
  CHECK(rise_for(&StandIn::launches, {0.2, 0.4, 0.6, 0.8}) == rise_for(&StandIn::launches, {0.5}));
}

TEST_CASE("a score that is NaN fails the cells that read it, however late it is checked") {
  struct SpoilsSecondLayer : aten::AtenKernels {
    [[nodiscard]] Tensor norms(const Tensor& vectors) const override {
      Tensor scores = AtenKernels::norms(vectors);
      // The log is empty during the check at start-up.
      if (!gpu_log().ran.empty() && ++calls >= 2) scores[0][0].fill_(NAN);
      return scores;
    }
    mutable int calls = 0;
  };
  const SpoilsSecondLayer kernels;
  const Setting<const Kernels*> swapped(stand_in().own_kernels, &kernels);
  const Tokens context = random_tokens(1, 30);
  const engine::Request request{.cells = {cell_of("tova", 0.5), cell_of("knorm", 0.5),
                                          cell_of("adakv(knorm)", 0.3),
                                          cell_of("chunkkv(knorm, 6)", 0.5)}};
  const std::vector<engine::Outcome> outcomes =
      answers(context, request, {}, *load_on_gpu("tiny.pt", "float32"));
  CHECK(outcomes[0].kept == answers(context, request)[0].kept);
  for (const size_t cell : {1, 2, 3})
    CHECK(outcomes[cell].error == "knorm: a score in layer 1 is NaN");
}

TEST_CASE("a CUDA graph is launched again until the batch changes or a cache must grow") {
  const auto loaded = load_on_gpu("tiny.pt", "float32");
  const model::Model& model = *loaded;
  const Tokens context = random_tokens(1, 30);
  engine::Request request{.question = random_tokens(2, 3),
                          .cells = {cell_of("knorm", 0.5)},
                          .decoding = {.max_new_tokens = 46, .ignore_eos = true}};
  // The question leaves 32 free slots, so one step is captured and 31 are launches. Of the other 13
  // steps, one makes the cache grow, one is captured and 11 are launches.
  CHECK(rise_of(&StandIn::graph_launches, [&] { answers(context, request, {}, model); }) ==
        31 + 11);

  engine::Request brief = request;
  brief.decoding.max_new_tokens = 4;
  engine::Engine engine(model, {.details = true});
  std::vector<engine::Outcome> longer;
  std::vector<engine::Outcome> shorter;
  submit(engine, context, request, longer);
  submit(engine, random_tokens(3, 20), brief, shorter);
  engine.flush();
  check_equal(request, longer, answers(context, request));
  check_equal(brief, shorter, answers(random_tokens(3, 20), brief));
}

TEST_CASE("float32 weights are cast before they go to the GPU, and tied ones stay tied") {
  const auto bytes_of = [](const char* dtype) {
    std::shared_ptr<const model::Model> model;
    return rise_of(&StandIn::held, [&] { model = load_on_gpu("tiny.pt", dtype); });
  };
  const int64_t halved = bytes_of("bfloat16");
  CHECK(halved * 2 == bytes_of("float32"));
  const model::Bundle bundle(test_model_file("tiny.pt"));
  const Setting small(stand_in().capacity, stand_in().held + halved);
  CHECK_NOTHROW(model::Model(bundle, find_device("cuda"), at::kBFloat16));
}

TEST_CASE("a batch that does not fit is halved, and what fits nowhere is an error") {
  const auto loaded = load_on_gpu("tiny.pt", "float32");
  const model::Model& model = *loaded;
  const Tokens context = random_tokens(1, 60);
  engine::Request request{.question = random_tokens(2, 1), .decoding = {.max_new_tokens = 2}};
  for (int64_t extra = 0; extra < 12; ++extra) {
    request.cells.push_back({presses::parse_press("cold_cache"), {.tokens = 40 + extra}});
  }
  const std::vector<engine::Outcome> expected = answers(context, request);
  const int64_t weights = stand_in().most_held = stand_in().held;
  answers(context, request, {.share = false}, model);
  const int64_t one_cell = stand_in().most_held - weights;
  const auto refusals = [&](int64_t memory_limit) {
    return rise_of(&StandIn::refusals, [&] {
      check_equal(request, answers(context, request, {.memory_limit = memory_limit}, model),
                  expected);
    });
  };

  const Setting capacity(stand_in().capacity, weights + one_cell * 5 / 4);
  CHECK(refusals(int64_t{1} << 40) > 0);
  CHECK(refusals(0) == 0);  // batches are sized from the free memory
  const engine::Request greedy{
      .cells = {cell_of("expected_attention(n_future_positions=100000)", 0.5),
                cell_of("knorm", 0.5)}};
  const std::vector<engine::Outcome> mixed = answers(context, greedy, {}, model);
  CHECK(mixed[0].error.starts_with("out of device memory"));
  CHECK(mixed[1].kept == answers(context, greedy)[1].kept);
  stand_in().capacity = weights + one_cell / 10;
  for (const engine::Outcome& outcome : answers(context, request, {}, model)) {
    CHECK(outcome.error.starts_with("out of device memory"));
  }
  CHECK(stand_in().held == weights);
}

TEST_CASE("a head may lie beyond 2^32 numbers") {
  constexpr int64_t kWidth = 256;
  constexpr int64_t kStart = (int64_t{1} << 24) + 3;
  constexpr int64_t kSlots = kStart + 40;
  constexpr size_t kBytes = kSlots * kWidth * 2;
  // Only the pages that are touched cost memory.
  void* const pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  const Tensor rows = at::from_blob(
      pages, {kSlots, kWidth}, [](void* data) { munmap(data, kBytes); }, at::kBFloat16);
  Random random(8);
  rows.slice(0, kStart).copy_(random_tensor(random, {40, kWidth}));
  const AttentionProbe probe{
      {random_tensor(random, {1, 2, kWidth}), at::zeros({1}, at::kInt)},
      {{{rows, rows, at::zeros({kSlots}, at::kInt), {{kStart, 40}}}, {{0, 1}}}}};
  const Kernels& emulated = accelerator()->kernels(Backend::kOwn);
  const Tensor expected = run_probe(Kernels(), probe).attention.output;
  CHECK(expected.abs().max().item<double>() > 0.1);
  CHECK(largest_difference(run_probe(emulated, probe).attention.output, expected) < 1e-4);
  const Tensor far_apart = rows.as_strided({2, 5, kWidth}, {kStart * kWidth, kWidth, 1});
  CHECK(largest_difference(emulated.norms(far_apart), Kernels().norms(far_apart)) < 1e-4);
}

}  // namespace kvbench::kernels
