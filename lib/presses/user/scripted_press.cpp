#include "presses/user/scripted_press.h"

#include "base/hash.h"
#include "presses/user/script_eviction.h"
#include "presses/user/user_scores.h"

namespace kvbench::presses {

const ScriptMethod& ScriptedPress::method() const {
  if (!method_) throw RunError("the script may not run");
  return *method_;
}

bool ScriptedPress::chooses_itself() const {
  return method().has("score") || method().has("select") || method().has("select_layers");
}

bool ScriptedPress::takes_budget() const {
  if (method().any_part_takes("budget") || method().any_part_takes("ratio")) return true;
  if (method().has("select") || method().has("select_layers")) return false;
  if (inner_press_) return inner_press_->parts().takes_budget;
  return method().has("score") || inner_scorer_;
}

Scores ScriptedPress::score(LayerView& layer, WatchedBudget budget) const {
  const PartCall call = call_on_layer("score", layer, budget, layer.random(*this).next());
  const Tensor result = method().call(call).at(0);
  try {
    return to_scores(result, layer);
  } catch (const RunError& error) {
    throw method().in_result("score", error.what());
  }
}

Inputs ScriptedPress::reads() const {
  if (!method_) return {};
  return {.queries = std::ranges::any_of(method_->inputs_of("score"), needs_queries),
          .hidden = method_->takes("score", "hidden")};
}

void ScriptedPress::describe(Parts& parts) const {
  Scorer::describe(parts);
  if (!method_) return;
  parts.takes_budget = takes_budget();
  if (method_->has("select") || method_->has("select_layers")) parts.uneven_heads = true;
  if (method_->has("select_layers")) {
    parts.reconcile = std::bind_front(&ScriptedPress::select_layers, this);
  }
  if (method_->has("evict")) parts.policy = PolicyInfo{};
  // A wrapper that took only the scores would silently drop the script's other parts.
  for (const char* part : {"select", "select_layers", "evict", "edit"}) {
    if (method_->has(part)) parts.scorer = nullptr;
  }
}

Tensor ScriptedPress::scores_input(LayerView& layer, const Budget& budget) const {
  const Ranking& ranking = layer.ranking(inner_scorer_ ? *inner_scorer_ : *this, budget);
  return ranking.priority.where(ranking.ranks.ge(ranking.pinned), kInfinity);
}

Tensor ScriptedPress::call(const std::string& part, LayerView& layer, const Budget& budget) const {
  // Scoring may itself call Python, so it cannot wait until Python asks for the scores.
  const Tensor scores = method().takes(part, "scores") ? scores_input(layer, budget) : Tensor();
  bool reads_budget = false;
  const uint64_t seed = Hasher().add(layer.random(*this).next()).add(part).value();
  PartCall call = call_on_layer(part, layer, {budget, reads_budget}, seed);
  call.inputs.tensor = [&scores, others = call.inputs.tensor](const std::string& name) {
    return name == "scores" ? scores : others(name);
  };
  return method().call(call).at(0);
}

Selection ScriptedPress::choose(LayerView& layer, const Budget& budget) const {
  if (inner_press_) return inner_press_->select(layer, budget);
  Selection selection = keep_all(layer);
  if (takes_budget() && budget.kept(layer.tokens()) == layer.tokens()) return selection;
  if (method().has("select")) {
    selection.kept = call("select", layer, budget);
  } else if (method().has("select_layers")) {
    selection.scores = scores_input(layer, budget);
    selection.seed = layer.random(*this).next();
  } else if (inner_scorer_) {
    selection = inner_scorer_->select(layer, budget);
  } else if (method().has("score")) {
    selection = Scorer::select(layer, budget);
  }
  return selection;
}

void ScriptedPress::select_layers(std::span<Selection> layers, const Budget& budget) const {
  if (layers.empty() || !layers[0].scores.defined()) return;
  std::vector<Tensor> by_layer(layers.size());
  std::ranges::transform(layers, by_layer.begin(), &Selection::scores);
  const Tensor scores = at::stack(by_layer);
  const auto value = [&](const std::string& name) {
    return budget_input(name, budget, scores.size(2));
  };
  const Tensor kept =
      method()
          .call({.part = "select_layers",
                 .layers = scores.size(0),
                 .shape = scores.sizes().vec(),
                 .seed = layers[0].seed,
                 .inputs = {scores.device(),
                            [scores](const std::string&) { return Tensor(scores); }, value}})
          .at(0);
  for (int64_t layer = 0; layer < kept.size(0); ++layer) layers[layer].kept = kept[layer];
}

void ScriptedPress::add_policy(LayerView& layer, const Budget& budget, Selection& selection) const {
  std::vector<int64_t> state_shape;
  if (method().takes("evict", "state")) {
    const Tensor state = method().has("initial_state") ? call("initial_state", layer, budget)
                                                       : layer.all_tokens().to(at::kFloat).zero_();
    state_shape = state.sizes().slice(2).vec();
    selection.state = state.view({layer.heads(), layer.tokens(), -1});
  }
  selection.policy = std::make_shared<ScriptEviction>(
      method(), layer, budget, std::move(state_shape), layer.random(*this).next());
}

Edit ScriptedPress::edit_of(LayerView& layer, const Budget& budget) const {
  // The edit runs when the layer's view is gone, so what it wants of the view is held until then.
  std::map<std::string, Tensor> held;
  const Choices of_layer = tensor_input_names();
  for (const std::string& name : method().inputs_of("edit")) {
    if (name == "scores") held[name] = scores_input(layer, budget);
    if (name == "keys" || name == "values" || std::ranges::count(of_layer, name) == 0) continue;
    held[name] = tensor_input(name, layer);
  }
  const PartCall plan{.part = "edit",
                      .layer = layer.place().index,
                      .layers = layer.place().layers,
                      .shape = {layer.heads(), layer.tokens()},
                      .seed = Hasher().add(layer.random(*this).next()).add("edit").value()};
  return [this, held, plan, budget](Entries& entries, const Tensor& kept) {
    PartCall call = plan;
    const auto tensor = [&](const std::string& name) {
      if (name == "keys") return entries.keys;
      if (name == "values") return entries.values;
      return name == "kept" ? kept : held.at(name);
    };
    const auto value = [&](const std::string& name) {
      return budget_input(name, budget, kept.size(1));
    };
    call.inputs = {entries.keys.device(), tensor, value};
    const std::vector<Tensor> edited = method().call(call);
    if (edited[0].sizes() != entries.keys.sizes() || edited[1].sizes() != entries.values.sizes()) {
      throw method().in_result("edit", "keys and values must keep their shapes");
    }
    entries.keys = edited[0].to(entries.keys.scalar_type());
    entries.values = edited[1].to(entries.values.scalar_type());
    entries.read_only_store = {};
  };
}

Selection ScriptedPress::select(LayerView& layer, const Budget& budget) const {
  Selection selection = choose(layer, budget);
  if (method().has("edit")) selection.edits.push_back(edit_of(layer, budget));
  if (method().has("evict")) add_policy(layer, budget, selection);
  return selection;
}

}  // namespace kvbench::presses
