#include "run/sweep/provenance.h"

#include "base/json.h"
#include "base/lists.h"
#include "kernels/gpu_log.h"
#include "results/record/json_fields.h"
#include "run/build_id.h"

namespace kvbench::run {
namespace {

Json describe_data(const Plan& plan, const Workload& workload) {
  Json data = Json::array();
  for (size_t task = 0; task < plan.config().tasks.size(); ++task) {
    int64_t prompts = 0;
    for (const ContextGroup& group : plan.groups()) prompts += group.task == task ? group.count : 0;
    data.push_back({{"task", plan.config().tasks[task].name()},
                    {"prompts", prompts},
                    {"digest", workload.data[task]}});
  }
  return data;
}

void add_gpu_log(const Json& previous, Json& device) {
  kernels::GpuLog all;
  try {
    previous.at("gpu_kernels").get_to(all.ran);
    previous.at("cuda_graphs").get_to(all.used_cuda_graphs);
    previous.at("warnings").get_to(all.warnings);
  } catch (const Json::exception&) {
    all = {};  // no earlier run on this folder used a GPU
  }
  const kernels::GpuLog& now = kernels::gpu_log();
  for (const auto& [operation, sides] : now.ran)
    all.ran[operation].insert(sides.begin(), sides.end());
  for (const std::string& warning : now.warnings) add_once(warning, all.warnings);
  if (all.ran.empty()) return;
  device["gpu_kernels"] = all.ran;
  device["cuda_graphs"] = all.used_cuda_graphs || now.used_cuda_graphs;
  device["warnings"] = all.warnings;
}

}  // namespace

Json describe_provenance(const Plan& plan) {
  const model::Manifest& model = plan.bundle().manifest();
  return {{"build", build_id()},
          {"model",
           {{"source", model.source},
            {"revision", model.revision},
            {"digest", model.digest},
            {"stop_ids", model.stop_ids},
            {"architecture", model.architecture}}}};
}

Json describe_provenance(const Plan& plan, const Workload& workload, const Json& previous) {
  const model::ModelOptions& machine = plan.config().machine;
  Json provenance = describe_provenance(plan);
  provenance["data"] = describe_data(plan, workload);
  provenance["device"] = {
      {"name", machine.device}, {"dtype", machine.dtype}, {"threads", machine.threads}};
  add_gpu_log(results::member(previous, "device"), provenance["device"]);
  return provenance;
}

}  // namespace kvbench::run
