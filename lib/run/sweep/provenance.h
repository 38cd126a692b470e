#pragma once

#include "base/json_fwd.h"
#include "run/plan/workload.h"

namespace kvbench::run {

// The build and the model.
Json describe_provenance(const Plan& plan);
// Those, the data and the device.
Json describe_provenance(const Plan& plan, const Survey& survey);

}  // namespace kvbench::run
