#pragma once

#include <memory>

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

// A bundle's TorchScript module, called stage by stage. Rows are tokens of any number of sequences.
// A stage runs on at most `chunk` rows at a time, which keeps its temporaries in the CPU's cache.
class Model {
 public:
  Model(const Bundle& bundle, at::Device device, at::ScalarType dtype);

  [[nodiscard]] Tensor embed(const Tensor& tokens) const;
  [[nodiscard]] Projection project(int64_t layer, const Tensor& hidden, int64_t chunk) const;
  // attention [rows, query heads, head_dim] -> the layer's output
  [[nodiscard]] Tensor finish(int64_t layer, const Tensor& hidden, const Tensor& attention,
                              int64_t chunk) const;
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
  [[nodiscard]] const at::TensorOptions& options() const { return options_; }

 private:
  struct Stages;

  Bundle bundle_;
  at::TensorOptions options_;
  std::shared_ptr<Stages> stages_;
};

}  // namespace kvbench::model
