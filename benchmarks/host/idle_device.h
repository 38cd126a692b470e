#pragma once

#include <ATen/core/ivalue.h>

#include <map>
#include <vector>

#include "base/random.h"
#include "cuda/stand_in.h"

namespace kvbench::kernels {

// Makes the stand-in compute nothing, so that a large model costs only the host's own work.
// Flags that the host reads back are random, and all other numbers are 0.
class IdleDevice : public Pretence {
 public:
  IdleDevice();

  // The host would crash if it touched this memory.
  void* address_for(size_t bytes) override;
  void run(const c10::OperatorHandle& op, std::vector<c10::IValue>& stack) override;
  void copy(const Tensor& source, const Tensor& target) override;

 private:
  char* memory_;
  size_t used_ = 0;
  Random random_{1};
  std::vector<uint8_t> random_bytes_;
  std::vector<uint8_t> random_bools_;
  // The results of each call that has been seen, with tensors that have only a shape and a type.
  std::map<std::vector<int64_t>, std::vector<c10::IValue>> results_;
};

}  // namespace kvbench::kernels
