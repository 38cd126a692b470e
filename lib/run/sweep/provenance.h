#pragma once

#include "base/json_fwd.h"
#include "run/plan/workload.h"

namespace kvbench::run {

// Describes the build and the model.
Json describe_provenance(const Plan& plan);
// Also describes the data and the device. What has run on a GPU is added to what the provenance of
// the folder's `previous` run says.
Json describe_provenance(const Plan& plan, const Workload& workload, const Json& previous);

}  // namespace kvbench::run
