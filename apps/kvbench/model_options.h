#pragma once

#include "command.h"
#include "model/source.h"
#include "run/config/config.h"

namespace kvbench::cli {

// `name` is the flag or the positional argument that names the model.
inline void declare_model(Options& options, std::string_view name, model::ModelSource& model) {
  options.add(name, model.name, "A hub name, a Hugging Face folder or a bundle.");
  options.require();
  options.add("--revision", model.revision, "A branch, tag or commit of a hub model.");
}

inline void declare_machine(Options& options, model::ModelOptions& machine) {
  options.add("--device", machine.device,
              "auto, cpu, cuda, cuda:N, or GPUs to spread the layers over, as in cuda:0,cuda:1.");
  options.add("--dtype", machine.dtype, run::dtype_names(), "The type of weights and cache.");
  options.add("--threads", machine.threads, run::kThreadRange,
              "The number of CPU threads. 0 uses every core.");
  options.add("--gpu-kernels", machine.gpu_kernels, run::gpu_kernel_names(),
              "Whose kernels run on a GPU.");
}

}  // namespace kvbench::cli
