#pragma once

#include "model/safetensors.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {

// The tensors that a learned press loads: from a file, a folder, a hub repository or an address.
// Formats other than safetensors, and downloads, go through Python once, into the cache.
class Artefact {
 public:
  // `member` is the file to read in a folder or a repository; empty if the layout fixes none.
  explicit Artefact(std::string member = "") : member_(std::move(member)) {}

  void declare(PressParams& params, std::string_view name, std::string_view help);
  [[nodiscard]] bool is_given() const { return !given_.location.empty(); }

  // Call this from Press::check. It loads what the user gave. If they gave nothing and the model is
  // from the hub, it loads `published`, unless that is empty. `member` replaces the constructor's.
  // This and the checks below throw InputError.
  void load(const Press& press, const model::Manifest& model, const std::string& published,
            const std::string& member = "") const;
  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  // Checks a tensor's shape and returns it. A size of -1 accepts any.
  at::IntArrayRef require(const std::string& name, at::IntArrayRef shape) const;
  // Checks the number of layers, going by the tensors that in_layer names.
  void require_layers(int64_t layers) const;

  // float32, copied to each device on first use.
  [[nodiscard]] const Tensor& get(const std::string& name, at::Device device) const;

 private:
  [[nodiscard]] std::filesystem::path local_file(const std::filesystem::path& path) const;
  [[noreturn]] void refuse(std::string_view cause) const;

  std::string member_;
  std::string parameter_;
  PressFile given_;
  mutable std::string loaded_;  // the press and the location, with which messages start
  mutable model::NamedTensors tensors_;
  mutable std::map<std::pair<std::string, at::DeviceIndex>, Tensor> on_gpus_;
};

// The name of a layer's tensor, such as "layers.3.weight".
inline std::string in_layer(int64_t layer, std::string_view name) {
  return fmt::format("layers.{}.{}", layer, name);
}

// The last part of a model's hub name.
inline std::string checkpoint_name(const model::Manifest& model) {
  return model.source.substr(model.source.rfind('/') + 1);
}

}  // namespace kvbench::presses
