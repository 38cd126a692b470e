#include "model/layer.h"

#include "base/interrupt.h"

namespace kvbench::model {
namespace {

Rows::Sent& send_rows(Rows& rows, at::Device device) {
  if (rows.sent && rows.sent->positions.device() == device) return *rows.sent;
  const auto sent = [&](const Tensor& tensor) {
    return tensor.defined() && tensor.is_cpu() ? upload(tensor, device) : tensor;
  };
  const Tensor positions = sent(rows.positions);
  return rows.sent.emplace(
      Rows::Sent{positions, sent(rows.outputs), LayerRotations(positions, sent(rows.lengths))});
}

}  // namespace

kernels::Queries queries_in(const LayerSpec& spec, Tensor vectors, Tensor positions) {
  Tensor sinks =
      spec.sink_logits.empty() ? Tensor() : to_tensor(spec.sink_logits, vectors.device());
  return {std::move(vectors), std::move(positions), spec.attention_scale, spec.sliding_window,
          std::move(sinks)};
}

Tensor run_layer(const Model& model, int64_t layer, Tensor hidden, Rows& rows,
                 const Attend& memory) {
  check_interrupt();
  const LayerSpec& spec = model.manifest().layers[layer];
  Rows::Sent& sent = send_rows(rows, model.device_of(layer));
  hidden = hidden.to(model.device_of(layer));
  for (const int64_t index : spec.recurrent_before) {
    hidden = run_recurrent_layer(model, index, hidden, rows.sequences, rows.chunk);
  }
  const Rotation& rotation = sent.rotations.of(spec.rope);
  const Projection raw = model.project(layer, hidden, rows.chunk);
  const Tensor wanted = layer + 1 == model.layers() ? sent.outputs : Tensor();
  const Tensor attention = memory(
      {.layer = layer,
       .spec = spec,
       .raw = raw,
       .keys = rotation.apply(raw.keys),
       .queries = queries_in(spec, rotation.apply(raw.queries).to(at::kFloat), sent.positions),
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
