#include "model/load.h"

#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>

#include "base/errors.h"
#include "base/heap.h"
#include "kernels/device.h"
#include "model/layer.h"

namespace kvbench::model {
namespace {

// The logits after a short prompt, with no cache and no press.
Tensor last_logits(const Model& model, const Tokens& prompt) {
  const int64_t count = std::ssize(prompt);
  RecurrentState state;
  Rows rows{
      .positions = at::arange(count, at::kInt), .chunk = count, .sequences = {{count, &state}}};
  Tensor hidden = model.embed(to_tensor(prompt));
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    hidden = run_layer(model, layer, hidden, rows,
                       [](const Projected& projected) { return self_attention(projected).output; });
  }
  return model.logits(hidden.slice(0, count - 1)).squeeze(0).cpu();
}

void check_probe(const Model& model, const Bundle& bundle) {
  const LogitsProbe& probe = bundle.logits_probe();
  const Tensor expected = to_tensor(probe.logits);
  const Tensor actual = last_logits(model, probe.prompt).index_select(0, to_tensor(probe.ids));
  const double error = actual.sub(expected).norm().div(expected.norm()).item<double>();
  const double tolerance = model.options().dtype() == at::kFloat ? 1e-3 : 0.25;
  if (error <= tolerance) return;
  throw InputError(
      "{}: the model's logits differ by {:.2g} of their size from those recorded at export, "
      "where {} is allowed; export it again",
      bundle.path().string(), error, tolerance);
}

}  // namespace

int64_t gpu_count() {
  return kernels::accelerator() == nullptr ? 0 : kernels::accelerator()->device_count();
}

ModelOptions resolve_options(const ModelOptions& options) {
  std::string names;
  for (const at::Device device : kernels::find_devices(options.device)) {
    names += (names.empty() ? "" : ",") + kernels::name_of(device);
  }
  const char* usual_dtype = names == "cpu" ? "float32" : "bfloat16";
  return {.device = names,
          .dtype = options.dtype == "auto" ? usual_dtype : options.dtype,
          .threads = options.threads > 0 ? options.threads : at::get_num_threads(),
          .gpu_kernels = options.gpu_kernels};
}

std::shared_ptr<const Model> load_model(const Bundle& bundle, const ModelOptions& options) {
  const ModelOptions resolved = resolve_options(options);
  at::set_num_threads(static_cast<int>(resolved.threads));
  const std::vector<at::Device> devices = kernels::find_devices(resolved.device);
  if (!devices[0].is_cpu()) {
    const c10::InferenceMode inference;
    kernels::start_gpus(devices, resolved.gpu_kernels);
  }
  reuse_freed_memory();  // so that a packed weight takes the place of the one packed before it
  std::shared_ptr<const Model> model;
  try {
    model = std::make_shared<Model>(bundle, devices,
                                    resolved.dtype == "bfloat16" ? at::kBFloat16 : at::kFloat);
    check_probe(*model, bundle);
  } catch (const c10::Error& error) {
    kernels::require_live_device();
    throw InputError("{}: cannot load the model: {}", bundle.path().string(),
                     error.what_without_backtrace());
  }
  return_freed_memory();
  return model;
}

}  // namespace kvbench::model
