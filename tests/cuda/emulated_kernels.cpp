// The kernels' own source, compiled for the CPU.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "kernels/cuda/attention.cu"
#include "kernels/cuda/rows.cu"
#include "kernels/cuda/sampling.cu"
#include "kernels/cuda/scores.cu"
// NOLINTEND(bugprone-suspicious-include)
