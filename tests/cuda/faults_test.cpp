// What a study does when a kernel, a capture or the device fails.
#include <fstream>

#include "base/json_input.h"
#include "cuda/device_runs.h"
#include "cuda/stand_in.h"
#include "kernels/aten/kernels.h"
#include "kernels/cuda/kernels.h"
#include "kernels/device.h"
#include "kernels/gpu_log.h"
#include "kernels/self_check.h"
#include "run/sweep/runner.h"
#include "support/every_press_request.h"

namespace kvbench::kernels {
namespace {

// Imitates our kernels with one of them failing. ATen's do the work, since the emulation is slow.
struct Faulty : aten::AtenKernels {
  enum class Kind : uint8_t { kWrong, kNeverLaunches, kFailsInStudy };

  Faulty(Operation operation, Kind kind) : failing(operation), kind(kind) {}

  // Takes a kernel's result, so that a launch can fail after others have done their work.
  Tensor after(Operation operation, const Tensor& result) const {
    if (operation != failing) return result;
    if (kind == Kind::kWrong) return result.add_(1);
    // The log stays empty during the self-check, and fills once the study has run its first kernel.
    if (kind == Kind::kFailsInStudy && gpu_log().ran.empty()) return result;
    throw std::runtime_error("a CUDA kernel failed: too many resources requested for launch");
  }

  void attend(const Queries& queries, std::span<const AttentionCall> calls,
              Attention& state) const override {
    AtenKernels::attend(queries, calls, state);
    const bool weighs = calls[0].column_sums.defined() && calls[0].order != KeyOrder::kPrefill;
    // The launch that adds the column sums is the last, so they are untouched when one fails.
    try {
      after(weighs ? Operation::kAttentionWeights : Operation::kAttention, state.output);
    } catch (const std::runtime_error&) {
      for (const AttentionCall& call : calls) {
        if (call.column_sums.defined()) call.column_sums.zero_();
      }
      throw;
    }
  }
  void move_rows(std::span<const RowCopy> copies) const override {
    if (kind != Kind::kWrong) after(Operation::kRowMoves, {});
    AtenKernels::move_rows(copies);
    after(Operation::kRowMoves, copies[0].target);
  }
  [[nodiscard]] Tensor draw_tokens(const Tensor& logits, const Tensor& best,
                                   std::span<const Draw> draws) const override {
    return after(Operation::kSampling, AtenKernels::draw_tokens(logits, best, draws));
  }
  [[nodiscard]] Tensor rotate(const Tensor& vectors, const Tensor& cos,
                              const Tensor& sin) const override {
    return after(Operation::kRope, AtenKernels::rotate(vectors, cos, sin));
  }
  [[nodiscard]] Tensor quantize(const Tensor& rows, const CodeRanges& ranges) const override {
    return after(Operation::kQuantize, AtenKernels::quantize(rows, ranges));
  }
  [[nodiscard]] Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) const override {
    return after(Operation::kDequantize, AtenKernels::dequantize(codes, ranges));
  }
  [[nodiscard]] Tensor norms(const Tensor& vectors) const override {
    return after(Operation::kKeyNorms, AtenKernels::norms(vectors));
  }
  [[nodiscard]] Tensor lag_spreads(const Tensor& vectors, int64_t lag) const override {
    return after(Operation::kLagKvScores, AtenKernels::lag_spreads(vectors, lag));
  }

  Operation failing;
  Kind kind;
};

// A study of one sample, whose presses use each kernel of ours.
class SmallStudy {
 public:
  explicit SmallStudy(const std::string& device, const std::string& gpu_kernels = "auto") {
    const std::string prose = read_text(project_home() / "README.md").substr(0, 150);
    const Json row{
        {"context", prose}, {"question", "Why?"}, {"answer", "So."}, {"max_new_tokens", 4}};
    folder_.write("rows.jsonl", row.dump());
    config_ = {{"model", test_model_file("tiny.pt").string()},
               {"device", device},
               {"dtype", "float32"},
               {"engine", {{"gpu_kernels", gpu_kernels}}},
               {"tasks", {{{"name", "jsonl"}, {"path", "rows.jsonl"}, {"ignore_eos", true}}}},
               {"presses", {"knorm", "lagkv(lag_size=8)", "h2o", "quantize(tova, bits=8)"}},
               {"compression_ratios", {0.5}},
               {"sampling", {{"temperature", 1}, {"top_k", 2}}},
               {"output", (folder_.path() / "out").string()}};
  }

  // Returns how many answers were errors.
  int64_t run() const {
    const run::RunOptions options{.note = [](std::string_view) {}};
    return run::run_study(run::parse_config(config_, folder_.path() / "study.json"), options)
        .errors;
  }

  // The kept set and the answer of each cell.
  [[nodiscard]] std::map<std::string, Json> answers() const {
    std::map<std::string, Json> found;
    std::ifstream lines(folder_.path() / "out/predictions.jsonl");
    for (std::string text; std::getline(lines, text);) {
      const Json line = Json::parse(text);
      found[line.at("label")] =
          Json::array({line.value("kept_hash", ""), line.value("prediction", "")});
    }
    return found;
  }

  [[nodiscard]] Json provenance() const {
    return read_json(folder_.path() / "out/results.json").at("provenance").at("device");
  }

 private:
  Scratch folder_;
  Json config_;
};

const std::map<std::string, Json>& answers_on_cpu() {
  static const auto answers = [] {
    const SmallStudy study("cpu");
    study.run();
    return study.answers();
  }();
  REQUIRE(answers.size() == 5);
  return answers;
}

engine::Request four_cells(const char* press = "knorm") {
  return {
      .question = random_tokens(2, 3),
      .cells = {cell_of(press, 0.2), cell_of(press, 0.4), cell_of(press, 0.6), cell_of(press, 0.8)},
      .decoding = {.max_new_tokens = 12, .ignore_eos = true}};
}

}  // namespace

TEST_CASE("the provenance says whose kernels ran, and still does after a run with nothing to do") {
  for (const std::string setting : {"auto", "aten", "own"}) {
    const SmallStudy study("cuda", setting);
    Json expected;
    for (const Operation operation : kGpuOperations) {
      const bool takes_aten =
          setting == "aten" || (setting == "auto" && operation == Operation::kAttention);
      expected[name_of(operation)] = {takes_aten ? "aten" : "own"};
    }
    for (int run = 0; run < 2; ++run) {
      CHECK(study.run() == 0);
      const Json kernels = study.provenance().at("gpu_kernels");
      CHECK(kernels.size() == expected.size());
      for (const auto& [name, backends] : expected.items()) CHECK(kernels.at(name) == backends);
      gpu_log() = {};
    }
    CHECK(study.answers() == answers_on_cpu());
  }
}

TEST_CASE("with each of our kernels failing in turn, a study finishes with the same kept sets") {
  for (const Operation operation : kGpuOperations) {
    for (const auto kind :
         {Faulty::Kind::kWrong, Faulty::Kind::kNeverLaunches, Faulty::Kind::kFailsInStudy}) {
      const std::string name = name_of(operation);
      INFO(name, ", kind ", static_cast<int>(kind));
      const Faulty kernels(operation, kind);
      const Setting<const Kernels*> swapped(stand_in().own_kernels, &kernels);
      const SmallStudy study("cuda");
      CHECK(study.run() == 0);
      CHECK(study.answers() == answers_on_cpu());
      const Json device = study.provenance();
      CHECK(device.at("gpu_kernels").at(name).at(0) == "aten");
      // Under "auto" our kernel for plain attention is not used, so its failure gives no warning.
      REQUIRE(device.at("warnings").size() == (operation == Operation::kAttention ? 0 : 1));
      for (const Json& warning : device.at("warnings")) {
        CHECK(
            warning.get<std::string>().ends_with("ATen's kernel for " + name + " takes its place"));
      }
    }
  }
}

TEST_CASE("our attention takes the place of ATen's if that fails its check") {
  const Faulty kernels(Operation::kAttention, Faulty::Kind::kWrong);
  const Setting<const Kernels*> swapped(stand_in().aten_kernels, &kernels);
  const SmallStudy study("cuda");
  CHECK(study.run() == 0);
  CHECK(study.answers() == answers_on_cpu());
  CHECK(study.provenance().at("gpu_kernels").at("attention") == Json{"own"});

  const Setting<const Kernels*> both(stand_in().own_kernels, &kernels);
  CHECK_THROWS_WITH_AS(load_on_gpu("tiny.pt", "float32"),
                       doctest::Contains("own kernel for attention failed its check"), RunError);
}

TEST_CASE("a forced kernel that is slightly wrong costs only the cells that use it") {
  struct Miscompiled : aten::AtenKernels {
    [[nodiscard]] Tensor norms(const Tensor& vectors) const override {
      return AtenKernels::norms(vectors).mul(1.001);
    }
  };
  const Miscompiled kernels;
  const Setting<const Kernels*> swapped(stand_in().own_kernels, &kernels);
  const engine::Request request{.cells = {cell_of("knorm", 0.5), cell_of("tova", 0.5)}};
  const std::vector<engine::Outcome> outcomes =
      answers(random_tokens(1, 20), request, {}, *load_on_gpu("tiny.pt", "float32", "own"));
  CHECK(outcomes[0].error.find("\"key norms\" differs") != std::string::npos);
  CHECK(outcomes[1].error == "");
}

TEST_CASE("a kernel that cannot be launched fails its own check and no other") {
  const Faulty kernels(Operation::kRope, Faulty::Kind::kNeverLaunches);
  const std::vector<KernelCheck> checks = check_kernels(kernels, find_device("cuda"), 1);
  CHECK(std::ranges::count(checks, false, &KernelCheck::passed) == 1);
  CHECK(first_failure(checks).ends_with("too many resources requested for launch"));
  CHECK(checks.back().name == "LagKV scores");
}

TEST_CASE("steps that cannot be captured run eagerly") {
  const Tokens context = random_tokens(1, 30);
  const engine::Request request = four_cells();
  const Setting<std::function<void(const std::string&)>> refusing(stand_in().before_operator, {});
  const auto refuse = [](const std::string& /*name*/) {
    TORCH_CHECK(!stand_in().is_capturing, "operation not permitted when stream is capturing");
  };
  SUBCASE("from the start") { stand_in().before_operator = refuse; }
  SUBCASE("in the study") {}
  const auto model = load_on_gpu("tiny.pt", "float32");
  stand_in().before_operator = refuse;
  CHECK(rise_of(&StandIn::graph_launches, [&] {
          check_equal(request, answers(context, request, {}, *model), answers(context, request));
        }) == 0);
  CHECK_FALSE(gpu_log().used_cuda_graphs);
  REQUIRE(gpu_log().warnings.size() == 1);
  CHECK(gpu_log().warnings[0].ends_with("operation not permitted when stream is capturing"));
}

TEST_CASE("every kind of shortage of device memory is tried again with fewer cells") {
  const Scratch folder;
  const std::string script = folder.write(
      "mine.py", kStandInModule + "def score(keys):\n    return keys.cumsum(1)[:, :, 0]\n");
  struct Shortage {
    std::string operation;  // empty for any that is captured
    const char* text;
    std::string press = "knorm";
  };
  const std::vector<Shortage> shortages{
      {"aten::silu", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasGemmEx`"},
      {"aten::silu",
       "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"},
      {"", "CUDA error: out of memory"},
      {"aten::cumsum", "CUDA out of memory. Tried to allocate 2.00 GiB",
       "decoding(script('" + script + "'), compression_interval=2)"}};
  const auto model = load_on_gpu("tiny.pt", "float32");
  const Tokens context = random_tokens(1, 30);
  for (const Shortage& shortage : shortages) {
    CAPTURE(std::string(shortage.text));
    const engine::Request request = four_cells(shortage.press.c_str());
    // Memory runs out once, in the first batch, after the prefill has run each layer's operators.
    int64_t calls = 0;
    const Setting<std::function<void(const std::string&)>> failing(
        stand_in().before_operator, [&](const std::string& name) {
          if (shortage.operation.empty() ? stand_in().is_capturing : name == shortage.operation) {
            TORCH_CHECK(++calls != model->layers() + 1, shortage.text);
          }
        });
    gpu_log() = {};
    check_equal(request, answers(context, request, {}, *model), answers(context, request));
    REQUIRE(gpu_log().warnings.size() == 1);
    CHECK(gpu_log().warnings[0].starts_with("the GPU ran out of memory"));
  }
}

TEST_CASE("a broken CUDA context ends the study, and is no cell's error") {
  // These run in a press's scores, in the model, and in a quantised cache.
  for (const std::string operation : {"aten::sort", "aten::silu", "aten::amin"}) {
    CAPTURE(operation);
    const SmallStudy study("cuda");
    {
      const Setting<std::string> alive(stand_in().fatal_error, "");
      const Setting<std::function<void(const std::string&)>> dying(
          stand_in().before_operator, [&](const std::string& name) {
            if (name == operation && !gpu_log().ran.empty())
              stand_in().fatal_error = "an illegal access";
          });
      CHECK_THROWS_WITH_AS(study.run(), doctest::Contains("in this process: an illegal access"),
                           RunError);
    }
    CHECK(study.answers().empty());
    CHECK(study.run() == 0);
    CHECK(study.answers() == answers_on_cpu());
  }
}

}  // namespace kvbench::kernels
