#pragma once

#include <memory>
#include <vector>

#include "kernels/delta_rule.h"
#include "kernels/tensor.h"
#include "model/bundle.h"

namespace kvbench::model {

// A layer's normalised input and its projections, before RoPE.
struct Projection {
  Tensor normed;   // [rows, hidden_size]
  Tensor queries;  // [rows, query heads, head_dim]
  Tensor keys;     // [rows, kv heads, head_dim]
  Tensor values;   // the same
};

// What a recurrent layer makes of each token alone.
struct RecurrentProjection {
  kernels::DeltaRows rows;
  Tensor gates;    // [rows, value heads, value_dim]
  Tensor filters;  // the layer's own: [filter width, channels]
};

// A bundle's TorchScript module, called stage by stage. Rows are tokens of any number of sequences.
// A stage runs on at most `chunk` rows at a time, which keeps its temporaries in the CPU's cache.
class Model {
 public:
  // Several devices are GPUs, over which whole layers are spread. The first also embeds tokens and
  // computes logits. Throws InputError if the weights do not fit.
  Model(const Bundle& bundle, at::ArrayRef<at::Device> devices, at::ScalarType dtype);

  [[nodiscard]] Tensor embed(const Tensor& tokens) const;
  [[nodiscard]] Projection project(int64_t layer, const Tensor& hidden, int64_t chunk) const;
  // attention [rows, query heads, head_dim] -> the layer's output
  [[nodiscard]] Tensor finish(int64_t layer, const Tensor& hidden, const Tensor& attention,
                              int64_t chunk) const;
  // The two stages of the recurrent layer of that index, between which the delta rule runs.
  [[nodiscard]] RecurrentProjection project_recurrent(int64_t index, const Tensor& hidden) const;
  [[nodiscard]] Tensor finish_recurrent(int64_t index, const Tensor& hidden, const Tensor& mixed,
                                        const Tensor& gates) const;
  // The weight [hidden_size, query heads * head_dim]. A packed one is unpacked for each call.
  [[nodiscard]] Tensor output_projection(int64_t layer) const;
  // A tensor or a number of the exporter's Layer, such as "qkv_weight" or "key_norm.epsilon". It is
  // undefined if the architecture has none.
  [[nodiscard]] Tensor weight(int64_t layer, std::string_view name) const;
  // -> float32 [rows, vocabulary]
  [[nodiscard]] Tensor logits(const Tensor& hidden) const;

  [[nodiscard]] const Bundle& bundle() const { return bundle_; }
  [[nodiscard]] const Manifest& manifest() const { return bundle_.manifest(); }
  [[nodiscard]] const text::Tokenizer& tokenizer() const { return bundle_.tokenizer(); }
  [[nodiscard]] int64_t layers() const { return std::ssize(manifest().layers); }
  // The model's type, on the first device.
  [[nodiscard]] const at::TensorOptions& options() const { return options_; }
  [[nodiscard]] const std::vector<at::Device>& devices() const { return devices_; }
  // Where a layer, its cache and the recurrent layers before it are.
  [[nodiscard]] at::Device device_of(int64_t layer) const { return layer_devices_[layer]; }
  // What the recurrent layers hold for each sequence, whatever its length.
  [[nodiscard]] int64_t state_bytes() const;

 private:
  struct Stages;

  Bundle bundle_;
  at::TensorOptions options_;
  std::vector<at::Device> devices_;
  std::vector<at::Device> layer_devices_;
  std::shared_ptr<Stages> stages_;
};

}  // namespace kvbench::model
