#include "presses/core/subsets.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

// A member edits only the entries at the indices `held`. This makes it an edit of all entries.
Edit within(const Tensor& held, const Tensor& kept, const Edit& edit) {
  return [=](Entries& entries, const Tensor& /*kept*/) {
    constexpr std::array kFields{&Entries::keys, &Entries::values, &Entries::positions};
    Entries part = entries;
    for (const auto field : kFields) part.*field = subset_of(entries.*field, held);
    edit(part, kept);
    for (const auto field : kFields) part.*field = with_subset(entries.*field, held, part.*field);
    entries = part;
  };
}

// The layer as a member leaves it for the next.
LayerView after(const LayerView& layer, const Selection& selection, const Tensor& survivors) {
  LayerTensors tensors = layer.tensors();
  Entries entries{tensors.keys, tensors.values, tensors.positions};
  for (const Edit& edit : selection.edits) edit(entries, selection.kept);
  tensors.keys = entries.keys;
  tensors.values = entries.values;
  return LayerView(layer.place(), tensors).gathered(survivors);
}

struct Composed : Press {
  std::vector<PressPtr> presses;

  void declare(PressParams& params) override {
    params.add_presses("presses", presses,
                       "The presses, in the order in which they run. Each gets the whole budget, "
                       "so their ratios compound.");
  }

  void validate() const override {
    for (size_t i = 0; i < presses.size(); ++i) {
      const Parts member = presses[i]->parts();
      const auto refuse = [&](bool is_wrong, std::string_view reason) {
        if (is_wrong) throw InputError("{} {}", presses[i]->spec(), reason);
      };
      refuse(member.reconcile != nullptr,
             "acts on all layers together, and members run layer by layer");
      refuse(member.chunked_prefill != nullptr,
             "evicts during its own prefill, and members run on the whole context");
      refuse(member.policy.has_value(), "evicts while decoding; use prefill_decoding");
      refuse(member.store_bits.has_value(), "changes the storage; put quantize around composed");
      refuse(member.uneven_heads && i + 1 < presses.size(),
             "leaves uneven heads, so it must be last");
      refuse(i > 0 && (member.reads.whole_context || member.reads.every_row),
             "needs the whole context, so it must be first");
    }
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection result{.kept = layer.all_tokens().logical_not()};
    Tensor held = layer.indices().expand({layer.heads(), -1});
    std::optional<LayerView> rest;
    for (size_t i = 0;; ++i) {
      LayerView& view = rest ? *rest : layer;
      Selection own = presses[i]->select(view, budget);
      for (const Edit& edit : own.edits) result.edits.push_back(within(held, own.kept, edit));
      result.metrics.merge(own.metrics);
      std::ranges::copy(own.warnings, std::back_inserter(result.warnings));
      if (i + 1 == presses.size()) {
        result.kept.scatter_(1, held, own.kept);
        return result;
      }
      const Tensor survivors = indices_of(own.kept, own.kept[0].sum().item<int64_t>());
      rest = after(view, own, survivors);
      held = held.gather(1, survivors);
    }
  }
};

const RegisterPress<Composed> kComposed{
    {.name = "composed",
     .summary = "Runs presses in turn, each on what the one before it left.",
     .source = "kvpress's ComposedPress",
     .departures = {"The kept entries stay in order of position, so the first are still the sinks "
                    "and the last are still the newest.",
                    "A press with uneven heads, such as adakv, may come last, and only there."},
     .example = "composed([snapkv, think(0.5)])",
     .keeps_fewer = "the ratios of its members compound"}};

}  // namespace
}  // namespace kvbench::presses
