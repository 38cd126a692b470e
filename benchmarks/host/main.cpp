// Counts what the host does for one context of a sweep on a GPU. It reads the sweep as JSON from
// its argument, and prints the counts as JSON.
#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>

#include <ctime>
#include <iostream>

#include "base/errors.h"
#include "base/heap.h"
#include "base/json.h"
#include "engine/engine.h"
#include "host/idle_device.h"
#include "kernels/device.h"
#include "kernels/gpu_log.h"
#include "model/model.h"

namespace kvbench::kernels {
namespace {

constexpr int64_t kQuestionTokens = 40;
constexpr int64_t kFreeBytes = int64_t{64} << 30U;  // what the weights leave of an H100

engine::Request request_of(const Json& sweep) {
  engine::Request request{
      .question = Tokens(kQuestionTokens, 2),
      .decoding = {.max_new_tokens = sweep.at("new_tokens").get<int64_t>(), .ignore_eos = true}};
  for (const Json& call : sweep.at("presses")) {
    const presses::ConfiguredPress press = presses::parse_press(call.get<std::string>());
    if (!press.takes_budget) {
      request.cells.push_back({press, {}});
      continue;
    }
    for (const Json& ratio : sweep.at("ratios")) {
      request.cells.push_back({press, {.ratio = ratio.get<double>()}});
    }
  }
  return request;
}

Json count_context(engine::Engine& engine, const engine::Job& job) {
  std::map<std::string, int64_t> operators;
  const StandIn before = stand_in();
  const Setting listing(stand_in().before_operator,
                        [&](const std::string& name) { ++operators[name]; });
  const std::clock_t start = std::clock();
  engine.submit(job);
  engine.flush();
  const auto rise = [&](int64_t StandIn::* counter) {
    return stand_in().*counter - before.*counter;
  };
  return {{"seconds", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC},
          {"waits", rise(&StandIn::waits)},
          {"launches", rise(&StandIn::launches)},
          {"captured", rise(&StandIn::captured_launches)},
          {"graphs", rise(&StandIn::graph_launches)},
          {"uploads", rise(&StandIn::uploads)},
          {"operators", operators}};
}

Json count_sweep(const Json& sweep) {
  at::set_num_threads(1);
  reuse_freed_memory();
  const at::Device device = find_device("cuda");
  {
    // The kernels are checked while the stand-in still computes.
    const c10::InferenceMode inference;
    start_gpus(device, "auto");
  }
  IdleDevice idle;
  const Setting idling(stand_in().pretence, &idle);
  const Setting memory(stand_in().capacity, kFreeBytes);
  const model::Bundle bundle(sweep.at("bundle").get<std::string>());
  const model::Model model(bundle, device, at::kBFloat16);
  engine::Engine engine(model, {});
  const engine::Job job{Tokens(sweep.at("length").get<size_t>(), 3),
                        {request_of(sweep)},
                        [](size_t /*request*/, size_t /*cell*/, const engine::Outcome& outcome) {
                          if (!outcome.error.empty()) throw RunError("{}", outcome.error);
                        }};
  count_context(engine, job);  // to warm up
  Json contexts = Json::array();
  while (contexts.size() < sweep.at("repeats")) contexts.push_back(count_context(engine, job));
  for (const std::string& warning : gpu_log().warnings) std::cerr << warning << '\n';
  return contexts;
}

}  // namespace
}  // namespace kvbench::kernels

int main(int count, char** arguments) try {
  if (count != 2) throw kvbench::InputError("this program is for benchmarks/run host");
  std::cout << kvbench::kernels::count_sweep(kvbench::Json::parse(arguments[1])) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
