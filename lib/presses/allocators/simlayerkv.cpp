#include <utility>

#include "presses/allocators/lazy_layers.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Laziness {
  double threshold;
  int64_t sinks;
  int64_t recent;
};

// The decode form: the first generated token sees everything, and its attention decides.
class DecideOnFirstToken : public CopiedPolicy<DecideOnFirstToken> {
 public:
  DecideOnFirstToken(Laziness rule, const model::LayerSpec* spec) : rule_(rule), spec_(spec) {}

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    if (!pass.generated || std::exchange(decided_, true)) return;
    const int64_t length = cache.longest_head();
    if (length <= rule_.sinks + rule_.recent) return;
    const int64_t heads = cache.head_count();
    const double mass =
        lazy_mass(pass.queries.view({heads, -1, 1, pass.queries.size(2)}),
                  pass.log_sum_exp.view({heads, -1, 1}), cache.by_head(cache.read().keys), *spec_,
                  rule_.sinks, {length - rule_.recent, length});
    metrics_["lazy_mass"] = mass;
    if (rule_.threshold == 1 || mass <= rule_.threshold) return;
    const Tensor kept = at::ones({cache.slots()}, at::kBool);
    keep_only_ends(cache.by_head(kept), rule_.sinks, rule_.recent);
    cache.retain(kept);
  }

  [[nodiscard]] Metrics metrics() const override { return metrics_; }

 private:
  Laziness rule_;
  const model::LayerSpec* spec_;
  bool decided_ = false;
  Metrics metrics_;
};

struct SimLayerKv : Press {
  std::optional<double> lazy_threshold;
  std::string form = "kvpress";
  std::optional<int64_t> n_last;
  std::optional<int64_t> n_recent;
  int64_t n_initial = 4;
  int64_t span = 512;

  void declare(PressParams& params) override {
    params.add("lazy_threshold", lazy_threshold, kUnitInterval,
               "A layer is cut if more than this share of its attention goes to the sinks and the "
               "recent window. With 1 the share is only measured. The published values are 0.9 for "
               "Llama 3, 0.65 for Llama 2, 0.8 for Mistral and 0.85 for Qwen2.5.");
    params.require();
    params.add("form", form, {"kvpress", "decode", "prefill", "lse"},
               "Which published form of the method decides whether a layer is lazy.");
    params.add("n_last", n_last, at_least(1),
               "The number of last queries that are measured. By default it is 1, or 32 for the "
               "forms prefill and lse.");
    params.add(
        "n_recent", n_recent, at_least(1),
        "The tokens in the recent window. By default they are 1024, or 1020 for the form lse.");
    params.add("n_initial", n_initial, at_least(0),
               "The number of first tokens that are always kept.");
    params.add("span", span, at_least(1),
               "The number of keys before each query that count as recent in the form prefill.");
  }

  [[nodiscard]] int64_t usual_rows() const { return form == "prefill" || form == "lse" ? 32 : 1; }
  [[nodiscard]] int64_t usual_recent() const { return form == "lse" ? 1020 : 1024; }
  [[nodiscard]] int64_t rows() const { return n_last.value_or(usual_rows()); }
  [[nodiscard]] int64_t recent() const { return n_recent.value_or(usual_recent()); }

  void normalize() override {
    if (n_last == usual_rows()) n_last.reset();
    if (n_recent == usual_recent()) n_recent.reset();
  }

  void validate() const override {
    if (form == "kvpress" && rows() >= recent()) {
      throw InputError("n_last must be below n_recent, got {} and {}", rows(), recent());
    }
    if (form == "decode" && rows() != 1) {
      throw InputError("the decode form measures 1 query, and n_last is {}", rows());
    }
  }

  void describe(Parts& parts) const override {
    parts.takes_budget = false;
    parts.reads.whole_context = true;
    if (form == "decode") parts.policy = PolicyInfo{};
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    Selection selection = keep_all(layer);
    const Laziness rule{lazy_threshold.value_or(1), n_initial, recent()};
    if (form == "decode") {
      selection.policy = std::make_shared<DecideOnFirstToken>(rule, layer.place().spec);
      return selection;
    }
    // kvpress measures a window that ends before its queries, and then keeps a window that is
    // shorter by their number.
    const int64_t shift = form == "kvpress" ? rows() : 0;
    const int64_t end = layer.tokens() - shift;
    if (end <= rule.sinks + rule.recent) return selection;
    const RecentKeys measured = form == "prefill" ? RecentKeys{end - 1 - span, end - 1, true}
                                                  : RecentKeys{end - rule.recent, end};
    const double mass = lazy_mass(layer, rows(), rule.sinks, measured);
    selection.metrics["lazy_mass"] = mass;
    if (rule.threshold < 1 && mass > rule.threshold) {
      keep_only_ends(selection.kept, rule.sinks, rule.recent - shift);
    }
    return selection;
  }
};

const RegisterPress<SimLayerKv> kSimLayerKv{
    {.name = "simlayerkv",
     .summary = "Cuts each layer that attends mostly to sinks and recent tokens down to those.",
     .source = "arXiv 2410.13846",
     .departures = {"lazy_threshold has no default, where kvpress's 1 does nothing.",
                    "span sets the prefill form's window, which the original fixes at 512.",
                    "The ratio is measured directly. kvpress's formula holds only for n_last=1.",
                    "No form counts or stores a sink twice.",
                    "The lse form scales and masks its logits, unlike its authors' snippet."},
     .example = "simlayerkv(lazy_threshold=0.1, n_recent=64)"}};

}  // namespace
}  // namespace kvbench::presses
