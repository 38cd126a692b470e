// Recurrent layers and sink logits on the stand-in device.
#include "cuda/device_runs.h"
#include "cuda/stand_in.h"

namespace kvbench::kernels {
namespace {

std::vector<engine::Outcome> cpu_answers(const char* file, const Tokens& context,
                                         const engine::Request& request) {
  return answers(context, request, {},
                 *model::load_model(model::Bundle(test_model_file(file)), {"cpu", "float32", 2}));
}

}  // namespace

TEST_CASE("neither a batch that is run again nor a CUDA graph advances a recurrent state twice") {
  const Tokens context = random_tokens(1, 30);
  const engine::Request request{.question = random_tokens(2, 3),
                                .cells = {cell_of("none", 0), cell_of("knorm", 0.5)},
                                .decoding = {.max_new_tokens = 11, .ignore_eos = true}};
  const Setting<int64_t> two(stand_in().devices, 2);
  const std::vector<engine::Outcome> expected = cpu_answers("tiny_qwen3_5.pt", context, request);
  const model::Bundle bundle(test_model_file("tiny_qwen3_5.pt"));
  check_equal(request,
              answers(context, request, {},
                      *model::load_model(bundle, {"cuda:0,cuda:1", "float32", 2, "aten"})),
              expected);

  // Each pass has four recurrent layers. Memory runs out in the middle of the third, the first
  // step.
  const auto model = load_on_gpu("tiny_qwen3_5.pt", "float32", "aten");
  int64_t layers_run = 0;
  const Setting failing(stand_in().before_operator, [&](const std::string& name) {
    TORCH_CHECK_WITH(OutOfMemoryError, name != "aten::softplus" || ++layers_run != 11,
                     "out of memory");
  });
  check_equal(request, answers(context, request, {}, *model), expected);
  // Each cell then ran its question and ten steps by itself.
  CHECK(layers_run == 11 + 2 * 11 * 4);
}

TEST_CASE("sink logits give what they do on the CPU, in CUDA graphs too") {
  const Tokens context = random_tokens(1, 30);
  const engine::Request request{.question = random_tokens(2, 3),
                                .cells = {cell_of("observed_attention", 0.5)},
                                .decoding = {.max_new_tokens = 11, .ignore_eos = true}};
  const auto model = load_on_gpu("tiny_gpt_oss.pt", "float32", "aten");
  CHECK(rise_of(&StandIn::graph_launches, [&] {
          check_equal(request, answers(context, request, {}, *model),
                      cpu_answers("tiny_gpt_oss.pt", context, request));
        }) > 0);
}

}  // namespace kvbench::kernels
