#include "model/cpu_operators.h"

#ifdef KVBENCH_HIGHWAY

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include <set>

#include "kernels/cpu/packed_weight.h"

namespace kvbench::model {
namespace {

namespace jit = torch::jit;
using kernels::cpu::PackedWeight;

const auto kLinear = c10::Symbol::fromQualString("kvbench::linear");
const auto kGatedLinear = c10::Symbol::fromQualString("kvbench::gated_linear");
const auto kRmsNorm = c10::Symbol::fromQualString("kvbench::rms_norm");
const auto kMixExperts = c10::Symbol::fromQualString("kvbench::mix_experts");

struct PackedAttribute : torch::CustomClassHolder {
  explicit PackedAttribute(PackedWeight packed) : weight(std::move(packed)) {}
  PackedWeight weight;
};

const PackedWeight& packed(const c10::IValue& attribute) {
  return dynamic_cast<const PackedAttribute&>(*attribute.toCapsule()).weight;
}

c10::IValue as_attribute(PackedWeight weight) {
  return c10::IValue::make_capsule(c10::make_intrusive<PackedAttribute>(std::move(weight)));
}

Tensor optional_tensor(const c10::IValue& value) {
  return value.isNone() ? Tensor() : value.toTensor();
}

void run_linear(jit::Stack& stack) {
  const auto in = jit::last(stack, 4);
  Tensor output =
      packed(in[1]).multiply(in[0].toTensor(), optional_tensor(in[2]), optional_tensor(in[3]));
  jit::drop(stack, 4);
  stack.emplace_back(std::move(output));
}

void run_rms_norm(jit::Stack& stack) {
  const auto in = jit::last(stack, 3);
  Tensor output = kernels::cpu::rms_norm(in[0].toTensor(), in[1].toTensor(), in[2].toDouble());
  jit::drop(stack, 3);
  stack.emplace_back(std::move(output));
}

void run_experts(jit::Stack& stack) {
  const auto in = jit::last(stack, 4);
  const c10::ivalue::Object& self = in[0].toObjectRef();
  Tensor output = kernels::cpu::mix_experts(
      {packed(self.getAttr("gate_up_weight")), optional_tensor(self.getAttr("gate_up_bias")),
       packed(self.getAttr("down_weight")), optional_tensor(self.getAttr("down_bias"))},
      in[1].toTensor(), in[2].toTensor(), in[3].toTensor());
  jit::drop(stack, 4);
  stack.emplace_back(std::move(output));
}

jit::Operator make_operator(c10::Symbol name, const char* arguments, void (*run)(jit::Stack&)) {
  return {std::string(name.toQualString()) + arguments + " -> Tensor", jit::Operation(run),
          c10::AliasAnalysisKind::FROM_SCHEMA};
}

constexpr const char* kLinearArguments =
    "(Tensor input, Any weight, Tensor? bias, Tensor? residual)";
const jit::RegisterOperators kOperators({
    make_operator(kLinear, kLinearArguments, run_linear),
    make_operator(kGatedLinear, kLinearArguments, run_linear),
    make_operator(kRmsNorm, "(Tensor input, Tensor weight, float epsilon)", run_rms_norm),
    make_operator(kMixExperts, "(Any self, Tensor input, Tensor choices, Tensor shares)",
                  run_experts),
});

// Resolves a value such as self.mlp.weight to that attribute. Any other value gives None.
c10::IValue resolve(const jit::Value* value, const jit::ObjectPtr& self) {
  if (value == value->owningGraph()->inputs()[0]) return self;
  if (value->node()->kind() != c10::prim::GetAttr) return {};
  const c10::IValue owner = resolve(value->node()->input(), self);
  return owner.isObject() ? owner.toObject()->getAttr(value->node()->s(c10::attr::name))
                          : c10::IValue();
}

bool is_constant(const jit::Value* value, const c10::IValue& wanted) {
  return jit::toIValue(value) == wanted;
}

// Returns the next operator if it is of that kind and is the only user of `node`'s first output.
jit::Node* sole_user(jit::Node* node, const char* kind) {
  if (node == nullptr || node->output(0)->uses().size() != 1) return nullptr;
  jit::Node* next = node->next();
  while (next->kind() == c10::prim::GetAttr || next->kind() == c10::prim::Constant)
    next = next->next();
  const bool fits =
      next->kind() == c10::Symbol::fromQualString(kind) && next->input(0) == node->output(0);
  return fits ? next : nullptr;
}

// Puts one node in the place of a chain of them, and returns it.
jit::Node* replace(std::vector<jit::Node*> chain, c10::Symbol kind,
                   at::ArrayRef<jit::Value*> inputs) {
  jit::Node* fused = chain[0]->owningGraph()->create(kind, inputs)->insertBefore(chain.back());
  fused->output()->setType(c10::TensorType::get());
  chain.back()->output()->replaceAllUsesWith(fused->output());
  for (; !chain.empty(); chain.pop_back()) chain.back()->destroy();
  return fused;
}

jit::Node* fuse_linear(jit::Node* linear) {
  jit::Value* none = linear->owningGraph()->createNone()->insertBefore(linear)->output();
  std::array inputs{linear->input(0), linear->input(1), linear->input(2), none};
  if (jit::Node* sum = sole_user(linear, "aten::add_");
      sum != nullptr && sum->input(1)->type()->cast<c10::TensorType>() &&
      is_constant(sum->input(2), 1)) {
    inputs[3] = sum->input(1);
    return replace({linear, sum}, kLinear, inputs);
  }
  // gate, up = linear(...).chunk(2, -1); silu(gate).mul_(up)
  jit::Node* chunk = sole_user(linear, "aten::chunk");
  jit::Node* halves = sole_user(chunk, "prim::ListUnpack");
  jit::Node* silu = sole_user(halves, "aten::silu");
  jit::Node* product = sole_user(silu, "aten::mul_");
  if (product != nullptr && is_constant(chunk->input(1), 2) && is_constant(chunk->input(2), -1) &&
      product->input(1) == halves->output(1) && halves->output(1)->uses().size() == 1) {
    return replace({linear, chunk, halves, silu, product}, kGatedLinear, inputs);
  }
  return replace({linear}, kLinear, inputs);
}

// rms_norm(input, [width], None, epsilon).mul_(self.weight)
jit::Node* fuse_norm(jit::Node* norm, const jit::ObjectPtr& self) {
  jit::Node* product = sole_user(norm, "aten::mul_");
  if (product == nullptr || !norm->input(2)->mustBeNone() ||
      norm->input(3)->type() != c10::FloatType::get())
    return norm;
  const c10::IValue weight = resolve(product->input(1), self);
  const jit::Node* shape = norm->input(1)->node();
  const bool is_by_row = shape->kind() == c10::prim::ListConstruct && shape->inputs().size() == 1 &&
                         weight.isTensor() && weight.toTensor().dim() == 1 &&
                         is_constant(shape->input(), weight.toTensor().numel());
  if (!is_by_row) return norm;
  return replace({norm, product}, kRmsNorm, {norm->input(0), product->input(1), norm->input(3)});
}

void pack_weight(const jit::Node& linear, const jit::ObjectPtr& self, at::ScalarType dtype) {
  const c10::IValue weight = resolve(linear.input(1), self);
  if (!weight.isTensor()) return;
  const jit::Node& read = *linear.input(1)->node();
  PackedWeight packed_weight(weight.toTensor(), dtype, linear.kind() == kGatedLinear);
  resolve(read.input(), self)
      .toObject()
      ->setAttr(read.s(c10::attr::name), as_attribute(std::move(packed_weight)));
}

// Packs the stacks of the exporter's Experts, and makes its method one call of our kernel.
void replace_experts(const jit::Method& method, at::ScalarType dtype) {
  const jit::ObjectPtr self = method.raw_owner();
  if (!self->getAttr("down_weight").isTensor()) return;
  const auto limit = static_cast<float>(self->getAttr("gate_limit").toDouble());
  for (const auto& [name, gated] : {std::pair{"gate_up_weight", true}, {"down_weight", false}}) {
    self->setAttr(name, as_attribute({self->getAttr(name).toTensor(), dtype, gated, limit}));
  }
  jit::Graph& graph = *method.graph();
  graph.eraseOutput(0);
  while (graph.return_node()->prev() != graph.param_node()) graph.return_node()->prev()->destroy();
  jit::Node* mix = graph.appendNode(graph.create(kMixExperts, graph.inputs()));
  graph.registerOutput(mix->output()->setType(c10::TensorType::get()));
}

// Layers of one class share a graph, so a node may be rewritten before its weight is packed.
void rewrite(jit::Block& block, const jit::ObjectPtr& self, at::ScalarType dtype) {
  static const auto kAtenNorm = c10::Symbol::aten("rms_norm");
  for (jit::Node* node = block.param_node()->next(); node != block.return_node();
       node = node->next()) {
    for (jit::Block* inner : node->blocks()) rewrite(*inner, self, dtype);
    if (node->kind() == kAtenNorm) node = fuse_norm(node, self);
    if (node->kind() == c10::aten::linear && node->input(1)->uses().size() == 1 &&
        resolve(node->input(1), self).isTensor()) {
      node = fuse_linear(node);
    }
    if (node->kind() == kLinear || node->kind() == kGatedLinear) pack_weight(*node, self, dtype);
  }
}

}  // namespace

void use_cpu_operators(std::span<const jit::Method> methods, at::ScalarType dtype) {
  // This comes first, since a method can no longer be replaced once it has been inlined.
  for (const jit::Method& method : methods) {
    for (const jit::Module& module : method.owner().modules()) {
      if (const auto mix = module.find_method("mix_experts")) replace_experts(*mix, dtype);
    }
  }
  std::set<const jit::Graph*> simplified;
  for (const jit::Method& method : methods) {
    std::shared_ptr<jit::Graph> graph = method.graph();
    if (simplified.insert(graph.get()).second) {
      jit::Inline(*graph);
      jit::ConstantPropagationImmutableTypes(graph);
    }
    rewrite(*graph->block(), method.raw_owner(), dtype);
  }
}

Tensor unpacked(const c10::IValue& weight) {
  return weight.isTensor() ? weight.toTensor() : packed(weight).unpacked();
}

}  // namespace kvbench::model

#else

void kvbench::model::use_cpu_operators(std::span<const torch::jit::Method>, at::ScalarType) {}

at::Tensor kvbench::model::unpacked(const c10::IValue& weight) { return weight.toTensor(); }

#endif
