#include "model/layer.h"

#include "base/interrupt.h"

namespace kvbench::model {

Tensor run_layer(const Model& model, int64_t layer, const Tensor& hidden, Rows& rows,
                 const Attend& memory) {
  check_interrupt();
  const LayerSpec& spec = model.manifest().layers[layer];
  const Rotation& rotation = rows.rotations.of(spec.rope);
  const Projection raw = model.project(layer, hidden, rows.chunk);
  const Tensor wanted = layer + 1 == model.layers() ? rows.outputs : Tensor();
  const Tensor attention =
      memory({.layer = layer,
              .spec = spec,
              .raw = raw,
              .keys = rotation.apply(raw.keys),
              .queries = {rotation.apply(raw.queries).to(at::kFloat), rows.positions,
                          spec.attention_scale, spec.sliding_window},
              .wanted = wanted});
  if (!attention.defined()) return {};
  return model.finish(layer, wanted.defined() ? hidden.index_select(0, wanted) : hidden, attention,
                      rows.chunk);
}

kernels::Attention self_attention(const Projected& projected) {
  const kernels::Queries& queries = projected.queries;
  const kernels::AttentionCall call{
      .cache = kernels::KeyValues::dense(projected.keys.transpose(0, 1),
                                         projected.raw.values.transpose(0, 1), queries.positions),
      .ranges = {{0, queries.positions.numel()}},
      .order = kernels::KeyOrder::kPrefill};
  kernels::Attention attention(queries);
  kernels::attend(queries, {&call, 1}, attention);
  return attention;
}

}  // namespace kvbench::model
