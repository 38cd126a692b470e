#pragma once

#include <cstdint>
#include <optional>

namespace kvbench::model {
class Model;
}

namespace kvbench::engine {

struct PeakMemory {
  int64_t resident = 0;           // of this process, the weights and libraries included
  std::optional<int64_t> device;  // what tensors take on the model's GPUs, summed
};

// Since the process started, or since the last restart.
PeakMemory peak_memory(const model::Model& model);

// Returns freed memory to the system, and forgets the peaks so far. False if the system cannot
// forget the resident peak; Linux can.
bool restart_peak_memory(const model::Model& model);

}  // namespace kvbench::engine
