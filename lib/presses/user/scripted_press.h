#pragma once

#include "presses/core/scorer.h"
#include "presses/user/script_method.h"

namespace kvbench::presses {

// A script's parts, put together as a press. The class that derives from it finds the script.
class ScriptedPress : public Scorer {
 public:
  [[nodiscard]] Scores score(LayerView& layer, WatchedBudget budget) const override;
  [[nodiscard]] Inputs reads() const override;
  void describe(Parts& parts) const override;
  [[nodiscard]] Selection select(LayerView& layer, const Budget& budget) const override;

 protected:
  // Whether a part of the script decides what is kept of the context.
  [[nodiscard]] bool chooses_itself() const;

  std::optional<ScriptMethod> method_;  // absent if the script was not allowed to run
  ScorerPtr inner_scorer_;              // gives the input `scores` if the script has no score
  PressPtr inner_press_;                // chooses the entries if the script does not

 private:
  [[nodiscard]] const ScriptMethod& method() const;
  [[nodiscard]] bool takes_budget() const;
  // float64 [heads, tokens]. Pinned tokens have infinity.
  [[nodiscard]] Tensor scores_input(LayerView& layer, const Budget& budget) const;
  [[nodiscard]] Tensor call(const std::string& part, LayerView& layer, const Budget& budget) const;
  [[nodiscard]] Selection choose(LayerView& layer, const Budget& budget) const;
  void select_layers(std::span<Selection> layers, const Budget& budget) const;
  void add_policy(LayerView& layer, const Budget& budget, Selection& selection) const;
  [[nodiscard]] Edit edit_of(LayerView& layer, const Budget& budget) const;
};

}  // namespace kvbench::presses
