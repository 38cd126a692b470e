#include "model/model.h"

#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <set>

#include "base/errors.h"
#include "model/cpu_operators.h"
#include "model/placement.h"

namespace kvbench::model {

struct Model::Stages {
  struct Layer {
    torch::jit::Method project;
    torch::jit::Method finish;
    torch::jit::Method output_projection;
  };

  struct RecurrentLayer {
    torch::jit::Method project;
    torch::jit::Method finish;
  };

  torch::jit::Method embed;
  torch::jit::Method logits;
  std::vector<Layer> layers;
  std::vector<RecurrentLayer> recurrent;
};

namespace {

c10::IValue call(const torch::jit::Method& method, std::vector<c10::IValue> arguments) {
  // The optimiser would profile and recompile for each new number of rows.
  const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
  try {
    return method(std::move(arguments));
  } catch (const std::runtime_error& error) {
    TORCH_CHECK(false, error.what());
  }
}

// Tied weights are loaded as several tensors with the same elements.
using Elements = std::tuple<const void*, std::vector<int64_t>, std::vector<int64_t>>;
Elements elements_of(const Tensor& tensor) {
  return {tensor.const_data_ptr(), tensor.sizes().vec(), tensor.strides().vec()};
}

void cast_weights(const torch::jit::Module& module, at::ScalarType dtype) {
  std::map<Elements, std::vector<Tensor>> tied;
  const auto add = [&](const Tensor& weight) {
    if (weight.is_floating_point()) tied[elements_of(weight)].push_back(weight);
  };
  for (const Tensor& weight : module.parameters()) add(weight);
  for (const Tensor& weight : module.buffers()) add(weight);
  for (const auto& [elements, weights] : tied) {
    const Tensor cast = weights[0].detach().to(dtype);
    for (const Tensor& weight : weights) weight.set_requires_grad(false).set_data(cast);
  }
}

// Moves the tensors that are still on the host.
void move_tensors(const torch::jit::Module& root, at::Device device) {
  std::map<Elements, Tensor> moved;
  for (torch::jit::Module module : root.modules()) {
    for (const auto& [name, value] : module.named_attributes(/*recurse=*/false)) {
      if (!value.isTensor() || !value.toTensor().defined() || !value.toTensor().is_cpu()) continue;
      Tensor& copy = moved[elements_of(value.toTensor())];
      if (!copy.defined()) copy = value.toTensor().to(device);
      module.setattr(name, copy);
    }
  }
}

// The modules of a ModuleList. There are none if the bundle lacks that list.
std::vector<torch::jit::Module> list_in(const torch::jit::Module& root, const std::string& name) {
  std::vector<torch::jit::Module> modules;
  if (!root.hasattr(name)) return modules;
  for (const torch::jit::Module& module : root.attr(name).toModule().children())
    modules.push_back(module);
  return modules;
}

int64_t count_weights(const torch::jit::Module& module) {
  std::set<Elements> seen;
  int64_t count = 0;
  for (const Tensor& weight : module.parameters()) {
    if (seen.insert(elements_of(weight)).second) count += weight.numel();
  }
  return count;
}

// Moves each layer to a GPU, together with the recurrent layers before it. Returns those GPUs.
std::vector<at::Device> spread_layers(const torch::jit::Module& root, const Manifest& manifest,
                                      at::ArrayRef<at::Device> gpus, int64_t element_bytes) {
  const std::vector<torch::jit::Module> attention = list_in(root, "layers");
  const std::vector<torch::jit::Module> recurrent = list_in(root, "recurrent_layers");
  const auto modules_of = [&](size_t layer) {
    std::vector<torch::jit::Module> modules{attention[layer]};
    for (const int64_t index : manifest.layers[layer].recurrent_before)
      modules.push_back(recurrent[index]);
    return modules;
  };
  std::vector<int64_t> bytes(attention.size());
  int64_t other_bytes = count_weights(root) * element_bytes;
  for (size_t layer = 0; layer < bytes.size(); ++layer) {
    for (const torch::jit::Module& module : modules_of(layer))
      bytes[layer] += count_weights(module) * element_bytes;
    other_bytes -= bytes[layer];
  }
  std::vector<at::Device> places = place_layers(gpus, bytes, other_bytes);
  for (size_t layer = 0; layer < places.size(); ++layer) {
    for (const torch::jit::Module& module : modules_of(layer)) move_tensors(module, places[layer]);
  }
  return places;
}

Tensor join(const std::vector<Tensor>& chunks) {
  return chunks.size() == 1 ? chunks[0] : at::cat(chunks);
}

}  // namespace

Model::Model(const Bundle& bundle, at::ArrayRef<at::Device> devices, at::ScalarType dtype)
    : bundle_(bundle),
      options_(at::device(devices[0]).dtype(dtype)),
      devices_(devices.vec()),
      layer_devices_(layers(), devices[0]) {
  const bool is_cpu = devices[0].is_cpu();
  const StoredWeights stored(bundle.path());
  const auto element_bytes = static_cast<int64_t>(at::elementSize(dtype));
  // Weights that shrink when they are cast may not fit a GPU before that.
  const bool shrinks = element_bytes < stored.element_bytes;
  const bool loads_on_host = is_cpu || shrinks || devices.size() > 1;
  if (!is_cpu) require_gpu_memory(devices, stored.bytes / stored.element_bytes * element_bytes);
  if (loads_on_host) require_host_memory(stored.bytes);
  const torch::jit::Module module =
      torch::jit::load(bundle.path().string(), loads_on_host ? at::Device(at::kCPU) : devices[0]);

  stages_ =
      std::make_shared<Stages>(Stages{module.get_method("embed"), module.get_method("logits")});
  std::vector<torch::jit::Method> methods{stages_->logits};
  for (const torch::jit::Module& layer : list_in(module, "layers")) {
    stages_->layers.push_back({layer.get_method("project"), layer.get_method("finish"),
                               layer.get_method("output_projection")});
    methods.push_back(stages_->layers.back().project);
    methods.push_back(stages_->layers.back().finish);
  }
  for (const torch::jit::Module& layer : list_in(module, "recurrent_layers")) {
    stages_->recurrent.push_back({layer.get_method("project"), layer.get_method("finish")});
    methods.push_back(stages_->recurrent.back().project);
    methods.push_back(stages_->recurrent.back().finish);
  }
  if (std::ssize(stages_->layers) != layers()) {
    throw InputError("{}: the module has {} layers and its manifest {}", bundle.path().string(),
                     stages_->layers.size(), layers());
  }
  if (std::ssize(stages_->recurrent) != manifest().recurrent.layers) {
    throw InputError("{}: the module has {} recurrent layers and its manifest {}",
                     bundle.path().string(), stages_->recurrent.size(),
                     manifest().recurrent.layers);
  }

  if (is_cpu) use_cpu_operators(methods, dtype);
  if (shrinks) cast_weights(module, dtype);
  if (devices.size() > 1)
    layer_devices_ = spread_layers(module, manifest(), devices, element_bytes);
  if (!is_cpu && loads_on_host) move_tensors(module, devices[0]);
  if (!shrinks) cast_weights(module, dtype);
}

int64_t Model::state_bytes() const {
  const RecurrentSpec& spec = manifest().recurrent;
  const int64_t matrices = spec.value_heads * spec.key_dim * spec.value_dim;
  const int64_t inputs = (spec.filter_width - 1) * spec.channels();
  return spec.layers *
         static_cast<int64_t>(matrices * sizeof(float) + inputs * options_.dtype().itemsize());
}

Tensor Model::embed(const Tensor& tokens) const {
  const Tensor ids = tokens.is_cpu() ? upload(tokens, devices_[0]) : tokens;
  return call(stages_->embed, {ids.to(at::kLong)}).toTensor();
}

Projection Model::project(int64_t layer, const Tensor& hidden, int64_t chunk) const {
  std::array<std::vector<Tensor>, 4> parts;
  for (int64_t first = 0; first < hidden.size(0); first += chunk) {
    const auto outputs =
        call(stages_->layers[layer].project, {hidden.slice(0, first, first + chunk)}).toTuple();
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i].push_back(outputs->elements().at(i).toTensor());
    }
  }
  return {join(parts[0]), join(parts[1]), join(parts[2]), join(parts[3])};
}

Tensor Model::finish(int64_t layer, const Tensor& hidden, const Tensor& attention,
                     int64_t chunk) const {
  std::vector<Tensor> outputs;
  for (int64_t first = 0; first < hidden.size(0); first += chunk) {
    const Tensor mixed = attention.slice(0, first, first + chunk).flatten(1);
    outputs.push_back(call(stages_->layers[layer].finish,
                           {hidden.slice(0, first, first + chunk), mixed.to(hidden.scalar_type())})
                          .toTensor());
  }
  return join(outputs);
}

RecurrentProjection Model::project_recurrent(int64_t index, const Tensor& hidden) const {
  const auto outputs = call(stages_->recurrent[index].project, {hidden}).toTuple();
  const auto output = [&](size_t i) { return outputs->elements().at(i).toTensor(); };
  return {{output(0), output(1), output(2)}, output(3), output(4)};
}

Tensor Model::finish_recurrent(int64_t index, const Tensor& hidden, const Tensor& mixed,
                               const Tensor& gates) const {
  return call(stages_->recurrent[index].finish, {hidden, mixed.to(hidden.scalar_type()), gates})
      .toTensor();
}

Tensor Model::output_projection(int64_t layer) const {
  return unpacked(call(stages_->layers[layer].output_projection, {}));
}

Tensor Model::weight(int64_t layer, std::string_view name) const {
  c10::IValue value = stages_->layers[layer].project.raw_owner();
  while (!name.empty() && value.isObject()) {
    const std::string step(name.substr(0, name.find('.')));
    name.remove_prefix(std::min(name.size(), step.size() + 1));
    value = torch::jit::Object(value.toObject()).attr(step, c10::IValue());
  }
  if (value.isDouble()) return at::full({}, value.toDouble());
  return value.isNone() ? Tensor() : unpacked(value);
}

Tensor Model::logits(const Tensor& hidden) const {
  return call(stages_->logits, {hidden.to(devices_[0])}).toTensor().to(at::kFloat);
}

}  // namespace kvbench::model
