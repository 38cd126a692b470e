#include "presses/edits/key_shifts.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct KeyRerotation : Press {
  ScorerPtr press;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer that chooses the entries.");
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = press->select(layer, budget);
    if (budget.kept(layer.tokens()) < layer.tokens()) selection.edits = {close_gaps(layer)};
    return selection;
  }
};

const RegisterPress<KeyRerotation> kKeyRerotation{
    {.name = "key_rerotation",
     .summary = "Rotates the kept keys to consecutive positions that end just before the question.",
     .source = "kvpress's KeyRerotationPress",
     .departures = {"The keys move up to the question, where kvpress moves the question down to "
                    "the keys. The attention is the same. Inside another press kvpress leaves a "
                    "gap before the question, and kvbench does not.",
                    "A model's sliding window and LongRoPE's switch go by the original "
                    "positions."},
     .example = "key_rerotation(streaming_llm)"}};

}  // namespace
}  // namespace kvbench::presses
