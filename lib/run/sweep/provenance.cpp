#include "run/sweep/provenance.h"

#include "base/hash.h"
#include "base/json.h"
#include "run/build_id.h"

namespace kvbench::run {
namespace {

Json describe_data(const Plan& plan, const Survey& survey) {
  Json data = Json::array();
  for (size_t task = 0; task < plan.config().tasks.size(); ++task) {
    Hasher digest;
    int64_t prompts = 0;
    for (size_t group = 0; group < plan.groups().size(); ++group) {
      if (plan.groups()[group].task != task) continue;
      prompts += plan.groups()[group].count;
      for (const TrialDigest& trial : survey.trials[group]) {
        digest.add(trial.prompt).add(trial.scoring);
      }
    }
    data.push_back({{"task", plan.config().tasks[task].name()},
                    {"prompts", prompts},
                    {"digest", digest.hex()}});
  }
  return data;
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

Json describe_provenance(const Plan& plan, const Survey& survey) {
  const model::ModelOptions& machine = plan.config().machine;
  Json provenance = describe_provenance(plan);
  provenance["data"] = describe_data(plan, survey);
  provenance["device"] = {
      {"name", machine.device}, {"dtype", machine.dtype}, {"threads", machine.threads}};
  return provenance;
}

}  // namespace kvbench::run
