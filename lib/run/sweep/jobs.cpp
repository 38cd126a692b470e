#include "run/sweep/jobs.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/errors.h"

namespace kvbench::run {
namespace {

// Consecutive requests on the same context share a job.
void add_request(const Plan& plan, const SampleInput& input, RequestOrigin origin,
                 std::vector<PlannedJob>& jobs) {
  if (jobs.empty() || jobs.back().job.context != input.prompt.context ||
      jobs.back().job.protected_positions != input.prompt.protected_positions) {
    jobs.emplace_back().job = input.job();
  }
  PlannedJob& planned = jobs.back();
  engine::Request& request =
      planned.job.requests.emplace_back(plan.request(*origin.group, input, origin.repeat));
  for (const size_t cell : origin.cells) request.cells.push_back(plan.config().cells[cell].cell);
  origin.prefilled = std::ssize(input.prompt.context);
  planned.origins.push_back(std::move(origin));
}

}  // namespace

std::vector<PlannedJob> plan_jobs(const Plan& plan, const Workload& workload, size_t group,
                                  const Lacking& lacking, const results::RecordIndex& stored) {
  const ContextGroup& samples = plan.groups()[group];
  std::vector<SampleInput> inputs = plan.inputs(samples);
  std::vector<PlannedJob> pressed;
  std::vector<PlannedJob> controls;
  const std::vector<std::span<const InputDigest>> listed = by_input(workload.inputs[group]);
  for (size_t member = 0; member < inputs.size(); ++member) {
    const auto input = std::make_shared<const SampleInput>(std::move(inputs[member]));
    if (inputs.size() != listed.size() ||
        digest_turns(plan, samples, *input).back().prompt != listed[member].back().prompt) {
      throw RunError("sample {} changed while the study ran", input->sample->key.id);
    }
    for (int64_t repeat = 0; repeat < plan.repeats(samples); ++repeat) {
      RequestOrigin on_context{&samples, listed[member], input, repeat};
      RequestOrigin on_framing = on_context;
      for (const size_t cell :
           missing_cells(plan, workload, group, listed[member], repeat, lacking, stored)) {
        (plan.config().cells[cell].is_no_context() ? on_framing : on_context).cells.push_back(cell);
      }
      if (!on_context.cells.empty()) add_request(plan, *input, std::move(on_context), pressed);
      if (!on_framing.cells.empty()) {
        add_request(plan, plan.without_context(samples, *input), std::move(on_framing), controls);
      }
    }
  }
  std::ranges::move(controls, std::back_inserter(pressed));
  return pressed;
}

}  // namespace kvbench::run
