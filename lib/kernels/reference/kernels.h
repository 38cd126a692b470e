#pragma once

#include "kernels/tensor.h"

namespace kvbench::kernels::reference {

// Makes `output` and `log_sum_exp` those of attention over their keys and the added ones.
void merge(const Tensor& output, const Tensor& log_sum_exp, const Tensor& added_output,
           const Tensor& added_log_sum_exp);

}  // namespace kvbench::kernels::reference
