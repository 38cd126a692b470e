#include "model/model.h"

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include "base/errors.h"
#include "model/cpu_operators.h"

namespace kvbench::model {

struct Model::Stages {
  struct Layer {
    torch::jit::Method project;
    torch::jit::Method finish;
    torch::jit::Method output_projection;
  };

  torch::jit::Method embed;
  torch::jit::Method logits;
  std::vector<Layer> layers;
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

// The pickle of a TorchScript archive names the type of each tensor's storage.
bool stores_float32(const std::filesystem::path& bundle) {
  const auto [pickle, size] = caffe2::serialize::PyTorchStreamReader(bundle).getRecord("data.pkl");
  const std::string_view text(static_cast<const char*>(pickle.get()), size);
  return text.find("\nFloatStorage\n") != std::string_view::npos;
}

void move_tensors(const torch::jit::Module& root, at::Device device) {
  std::map<Elements, Tensor> moved;
  for (torch::jit::Module module : root.modules()) {
    for (const auto& [name, value] : module.named_attributes(/*recurse=*/false)) {
      if (!value.isTensor() || !value.toTensor().defined()) continue;
      Tensor& copy = moved[elements_of(value.toTensor())];
      if (!copy.defined()) copy = value.toTensor().to(device);
      module.setattr(name, copy);
    }
  }
}

Tensor join(const std::vector<Tensor>& chunks) {
  return chunks.size() == 1 ? chunks[0] : at::cat(chunks);
}

}  // namespace

Model::Model(const Bundle& bundle, at::Device device, at::ScalarType dtype)
    : bundle_(bundle), options_(at::device(device).dtype(dtype)) {
  // Weights that shrink when they are cast may not fit the GPU before that.
  const bool casts_on_host =
      !device.is_cpu() && dtype != at::kFloat && stores_float32(bundle.path());
  const torch::jit::Module module =
      torch::jit::load(bundle.path().string(), casts_on_host ? at::Device(at::kCPU) : device);
  stages_ =
      std::make_shared<Stages>(Stages{module.get_method("embed"), module.get_method("logits")});
  std::vector<torch::jit::Method> methods{stages_->logits};
  for (const torch::jit::Module& layer : module.attr("layers").toModule().children()) {
    stages_->layers.push_back({layer.get_method("project"), layer.get_method("finish"),
                               layer.get_method("output_projection")});
    methods.push_back(stages_->layers.back().project);
    methods.push_back(stages_->layers.back().finish);
  }
  if (std::ssize(stages_->layers) != layers()) {
    throw InputError("{}: the module has {} layers and its manifest {}", bundle.path().string(),
                     stages_->layers.size(), layers());
  }
  if (device.is_cpu()) use_cpu_operators(methods, dtype);
  cast_weights(module, dtype);
  if (casts_on_host) move_tensors(module, device);
}

Tensor Model::embed(const Tensor& tokens) const {
  return call(stages_->embed, {tokens.to(at::kLong)}).toTensor();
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
  return call(stages_->logits, {hidden}).toTensor().to(at::kFloat);
}

}  // namespace kvbench::model
