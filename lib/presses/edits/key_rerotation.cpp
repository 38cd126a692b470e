#include "presses/edits/key_shifts.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct KeyRerotation : Press {
  ScorerPtr press;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "What chooses the entries.");
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = press->select(layer, budget);
    if (budget.kept(layer.tokens()) < layer.tokens()) selection.edits = {close_gaps(layer)};
    return selection;
  }
};

const RegisterPress<KeyRerotation> kKeyRerotation{
    {.name = "key_rerotation",
     .summary = "Turns the kept keys so that they stand next to each other, and to the question.",
     .source = "kvpress's KeyRerotationPress",
     .departures = {"The keys move up to the question, not the question down to them. Attention is "
                    "the same, and it holds inside other presses too, where kvpress leaves a gap.",
                    "A model's sliding window and LongRoPE's switch go by the original "
                    "positions."},
     .example = "key_rerotation(streaming_llm)"}};

}  // namespace
}  // namespace kvbench::presses
