// A model whose layers are spread over two stand-in devices.
#include "cuda/device_runs.h"
#include "cuda/stand_in.h"
#include "kernels/device.h"
#include "model/placement.h"
#include "presses/core/press.h"
#include "run/config/device_entry.h"

namespace kvbench::kernels {
namespace {

using Shapes = std::vector<std::vector<int64_t>>;

std::shared_ptr<const model::Model> load_on_both(const char* file,
                                                 const char* gpu_kernels = "aten") {
  return model::load_model(model::Bundle(test_model_file(file)),
                           {"cuda:0,cuda:1", "float32", 2, gpu_kernels});
}

// Leaves the two devices that many free bytes, to the end of the scope.
Setting<StandIn::ByDevice> free_memory(int64_t first, int64_t second) {
  const StandIn::ByDevice& held = stand_in().held_by_device;
  return {stand_in().own_capacities, {held[0] + first, held[1] + second}};
}

std::vector<int> indices_of(const std::vector<at::Device>& devices) {
  std::vector<int> indices(devices.size());
  std::ranges::transform(devices, indices.begin(), &at::Device::index);
  return indices;
}

}  // namespace

TEST_CASE("several devices are distinct GPUs that the machine has") {
  const Setting<int64_t> two(stand_in().devices, 2);
  CHECK(model::resolve_options({.device = "cuda:1, cuda:0"}).device == "cuda:1,cuda:0");
  std::string listed;
  run::device_entry(listed).set(Json::array({"cuda:1", "cuda:0"}));
  CHECK(model::resolve_options({.device = listed}).device == "cuda:1,cuda:0");
  CHECK(model::resolve_options({.device = listed}).dtype == "bfloat16");
  CHECK_THROWS_WITH_AS(find_devices("cuda:0,cuda:0"), "device cuda:0 is listed twice", InputError);
  CHECK_THROWS_WITH_AS(find_devices("cuda:0,cpu"),
                       "each of several devices must be cuda:N, got \"cpu\"", InputError);
  CHECK_THROWS_AS(find_devices("cuda:0,"), InputError);
  CHECK_THROWS_WITH_AS(find_devices("cuda:0,cuda:2"), doctest::Contains("last GPU is cuda:1"),
                       InputError);
}

TEST_CASE("layers are spread by the free memory, or refused with both sizes") {
  constexpr int64_t kGibibyte = int64_t{1} << 30U;
  const Setting<int64_t> two(stand_in().devices, 2);
  const std::vector<at::Device> gpus = find_devices("cuda:0,cuda:1");
  const auto placed = [&](int64_t first, int64_t second) {
    const auto memory = free_memory(first * kGibibyte, second * kGibibyte);
    return indices_of(
        model::place_layers(gpus, std::vector<int64_t>(4, 2 * kGibibyte), 4 * kGibibyte));
  };
  CHECK(placed(14, 10) == std::vector{0, 0, 1, 1});
  CHECK(placed(9, 15) == std::vector{0, 1, 1, 1});
  CHECK(placed(4, 8) == std::vector{1, 1, 1, 1});
  // The sum would do, but a layer is never split.
  CHECK_THROWS_WITH_AS(placed(7, 5),
                       doctest::Contains("for cuda:0 take 8.00 GiB, and 7.00 GiB is free"),
                       InputError);
  CHECK_THROWS_WITH_AS(
      model::require_host_memory(kGibibyte << 20U),
      doctest::Contains("takes 1048576.00 GiB of main memory, and the machine has "), InputError);
}

TEST_CASE("a model that fits no one device loads on two, and one that fits neither is not loaded") {
  const Setting<int64_t> two(stand_in().devices, 2);
  const model::Bundle bundle(test_model_file("tiny.pt"));
  const int64_t bytes = model::StoredWeights(bundle.path()).bytes;
  const std::vector<at::Device> gpus = find_devices("cuda:0,cuda:1");
  {
    const auto memory = free_memory(bytes * 2 / 3, bytes * 2 / 3);
    CHECK_THROWS_AS(model::Model(bundle, gpus[0], at::kFloat), InputError);
    CHECK(rise_of(&StandIn::refusals, [&] { model::Model(bundle, gpus, at::kFloat); }) == 0);
  }
  const auto memory = free_memory(1 << 18U, 1 << 18U);
  stand_in().most_held = stand_in().held;
  const std::string sizes =
      fmt::format("for cuda:0 and cuda:1 take {:.2f} MiB, and 0.50 MiB is free",
                  static_cast<double>(bytes) / (1 << 20U));
  CHECK_THROWS_WITH_AS(model::Model(bundle, gpus, at::kFloat), doctest::Contains(sizes.c_str()),
                       InputError);
  CHECK(stand_in().most_held == stand_in().held);
}

TEST_CASE("on two devices every press gives exactly what it does on one") {
  const Setting<int64_t> two(stand_in().devices, 2);
  const Scratch folder;
  const Tokens context = random_tokens(1, 64);
  const auto on_one = load_on_gpu("tiny.pt", "float32", "aten");
  const auto on_both = load_on_both("tiny.pt");
  REQUIRE(on_both->device_of(1).index() == 0);
  REQUIRE(on_both->device_of(2).index() == 1);
  // Returns the shapes of what crossed, besides hidden states.
  const auto compare = [&](const engine::Request& request) {
    const std::vector<engine::Outcome> expected = answers(context, request, {}, *on_one);
    stand_in().crossings.clear();
    const std::vector<engine::Outcome> actual = answers(context, request, {}, *on_both);
    check_equal(request, actual, expected);
    for (size_t cell = 0; cell < actual.size(); ++cell)
      CHECK(actual[cell].last_logits == expected[cell].last_logits);
    Shapes others = stand_in().crossings;
    CHECK(std::erase_if(others,
                        [](const auto& shape) { return shape.size() == 2 && shape[1] == 96; }) > 0);
    return others;
  };
  const auto spans_layers = [](const engine::Cell& cell) {
    return cell.press.press->parts().reconcile != nullptr;
  };
  engine::Request within = every_press_request(folder, tiny_model().manifest());
  engine::Request across = within;
  std::erase_if(within.cells, spans_layers);
  std::erase_if(across.cells, std::not_fn(spans_layers));
  CHECK(compare(within) == Shapes());
  compare(across);
  // The scores, ranks and flags of two layers go to the first device, and the ranks and flags back.
  across.cells = {cell_of("kvcompose", 0.5)};
  CHECK(compare(across) == Shapes(2 * 5, {2, 64}));
}

TEST_CASE("a pass crosses to the second device once, and comes back only for logits") {
  const Setting<int64_t> two(stand_in().devices, 2);
  const Tokens context = random_tokens(1, 40);
  const engine::Request request{.question = random_tokens(2, 3),
                                .cells = {cell_of("adakv(snapkv(window_size=8))", 0.5)},
                                .decoding = {.max_new_tokens = 2, .ignore_eos = true}};
  const auto model = load_on_both("tiny.pt", "own");
  for (const bool share : {true, false}) {
    stand_in().crossings.clear();
    check_equal(request, answers(context, request, {.share = share}, *model),
                answers(context, request));
    CHECK(stand_in().crossings == Shapes{{40, 96}, {3, 96}, {1, 96}, {1, 96}, {1, 96}});
  }
  const engine::EngineOptions diagnosed{.kl = true, .attention_loss = true};
  const auto metrics = answers(context, request, diagnosed, *model)[0].metrics;
  const auto expected = answers(context, request, diagnosed)[0].metrics;
  for (const char* name : {"kl", "attention_loss"})
    CHECK(metrics.at(name) == doctest::Approx(expected.at(name)).epsilon(1e-3));
}

}  // namespace kvbench::kernels
