#include "model/packed_linear.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/linear.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/library.h>

namespace kvbench {
namespace {

namespace jit = torch::jit;
using at::Tensor;

// oneDNN picks a layout for a number of rows; this one suits prefill and decode alike.
constexpr int64_t kTypicalRows = 64;

std::optional<c10::OperatorHandle> find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchema({name, ""});
}

c10::IValue call(const c10::OperatorHandle& function, jit::Stack arguments) {
  function.callBoxed(arguments);
  return std::move(arguments.at(0));
}

Tensor packed_linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  if (!weight.is_mkldnn()) return at::linear(input, weight, bias);
  static const c10::OperatorHandle kProduct = find_operator("mkldnn::_linear_pointwise").value();
  return call(kProduct,
              {input, weight, bias, "none", c10::List<std::optional<at::Scalar>>(), c10::IValue()})
      .toTensor();
}

bool can_pack(at::ScalarType dtype) {
  if (!find_operator("mkldnn::_linear_pointwise")) return false;
  const auto supports_bfloat16 = find_operator("mkldnn::_is_mkldnn_bf16_supported");
  return dtype == at::kFloat || (supports_bfloat16 && call(*supports_bfloat16, {}).toBool());
}

// The attribute of `self` that a chain of attribute reads ends in, or None for any other value.
c10::IValue resolve(const jit::Value* value, const jit::ObjectPtr& self) {
  if (value == value->owningGraph()->inputs()[0]) return self;
  if (value->node()->kind() != c10::prim::GetAttr) return {};
  const c10::IValue owner = resolve(value->node()->input(), self);
  return owner.isObject() ? owner.toObject()->getAttr(value->node()->s(c10::attr::name))
                          : c10::IValue();
}

void pack_weight(const jit::Value* use, const jit::ObjectPtr& self) {
  const c10::IValue weight = resolve(use, self);
  if (!weight.isTensor() || weight.toTensor().is_mkldnn() || use->uses().size() > 1) return;
  const c10::IValue packed = call(find_operator("mkldnn::_reorder_linear_weight").value(),
                                  {weight.toTensor().contiguous(), kTypicalRows});
  resolve(use->node()->input(), self).toObject()->setAttr(use->node()->s(c10::attr::name), packed);
}

// Layers of one class share a graph, so a node may already be ours while its weight is not packed.
void pack_block(jit::Block& block, const jit::ObjectPtr& self) {
  static const auto kPacked = c10::Symbol::fromQualString("kvbench::packed_linear");
  for (auto node = block.nodes().begin(); node != block.nodes().end(); ++node) {
    for (jit::Block* inner : node->blocks()) pack_block(*inner, self);
    if (node->kind() != c10::aten::linear && node->kind() != kPacked) continue;
    pack_weight(node->input(1), self);
    if (node->kind() == kPacked) continue;
    node->replaceWithNewSymbol(kPacked);
    node.destroyCurrent();
  }
}

TORCH_LIBRARY(kvbench, library) {
  library.def("packed_linear(Tensor input, Tensor weight, Tensor? bias) -> Tensor", packed_linear);
}

}  // namespace

void pack_linear_weights(std::span<const jit::Method> methods, at::ScalarType dtype) {
  if (!can_pack(dtype)) return;
  for (const jit::Method& method : methods) {
    jit::Graph& graph = *method.graph();
    jit::Inline(graph);
    pack_block(*graph.block(), method.raw_owner());
  }
}

}  // namespace kvbench
