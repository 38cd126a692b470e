#include "presses/allocators/model_wide_press.h"
#include "presses/core/reconstruction.h"

namespace kvbench::presses {
namespace {

struct KvZip : ModelWidePress {
  Reconstruction reconstruction;

  void declare(PressParams& params) override {
    ModelWidePress::declare(params);
    params.add("n_sink", reconstruction.n_sink, at_least(0),
               "The number of first tokens that are always kept.");
    params.add("kvzip_plus_normalization", reconstruction.normalized,
               "Whether each weight is scaled by how much its value adds to the hidden state. This "
               "gives KVzip+.");
    params.add("chunk_size", reconstruction.chunk_size, at_least(1),
               "The number of tokens that the model repeats at a time.");
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    return {.values = reconstruction.scores(layer), .sinks = reconstruction.n_sink};
  }
};

const RegisterPress<KvZip> kKvZip{
    {.name = "kvzip",
     .summary = "Keeps what the model attends to while it repeats the context. All heads and "
                "layers compete for one budget.",
     .source = "arXiv 2505.23416",
     .departures = {"Entries are really freed, where kvpress masks them.",
                    "A context without the chat framing is repeated without it.",
                    "It runs on Gemma 3, which kvpress refuses."},
     .waives = {{Rule::kNoEmptyHead, "only its sinks are sure to stay in a head"}}}};

}  // namespace
}  // namespace kvbench::presses
