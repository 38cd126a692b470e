#include "presses/decode/scheduled_cuts.h"
#include "presses/learned/artefact.h"
#include "presses/learned/query_centres.h"

namespace kvbench::presses {
namespace {

struct TrigonometricRule {
  int64_t max_offset = 65536;
  bool protect_prompt = true;

  // The mean of exp(i * frequency * position) over the positions at offsets 1, 2, 4, ... ahead, as
  // its real and imaginary parts: float32 [2, head_dim / 2].
  [[nodiscard]] Tensor mean_turn(const LayerView& layer) const {
    std::vector<double> ahead;
    for (int64_t offset = 1; offset <= max_offset; offset *= 2) {
      ahead.push_back(static_cast<double>(layer.next_position() + offset));
    }
    std::vector<float> frequencies =
        layer.place().spec->rope.at_length(layer.next_position()).frequencies;
    frequencies.resize(layer.stored_keys().size(2) / 2);
    const Tensor angles = to_tensor(ahead).outer(to_tensor(frequencies));
    const Tensor turn = at::stack({angles.cos().mean(0), angles.sin().mean(0)});
    return turn.to(layer.device(), at::kFloat);
  }

  // [heads, G, tokens]: the logit that each query head is expected to give each key.
  [[nodiscard]] Tensor expected_logits(LayerView& layer, const Tensor& centres) const {
    const std::vector<Tensor> centre = centres.unflatten(1, {layer.heads(), -1}).unbind();
    const Tensor turn = mean_turn(layer);
    const Tensor real = centre[0].mul(turn[0]).sub(centre[1].mul(turn[1]));
    const Tensor imaginary = centre[0].mul(turn[1]).add(centre[1].mul(turn[0]));
    const Tensor spread = centre[2].sub(centre[0].hypot(centre[1]));
    const auto [key_real, key_imaginary] = complex_parts(layer.keys(), layer.place().spec->rope);
    return real.bmm(key_real.mT())
        .add(imaginary.bmm(key_imaginary.mT()))
        .add(spread.bmm(key_real.hypot(key_imaginary).mT()));
  }
};

class TrigonometricCuts final : public ScheduledCuts {
 public:
  // `centres` count as the cache's bytes if they are the sequence's own.
  TrigonometricCuts(const Press& press, const LayerView& context, const Budget& budget,
                    Schedule schedule, TrigonometricRule rule, Tensor centres, bool owns_centres)
      : ScheduledCuts(press, context, budget, schedule),
        rule_(rule),
        centres_(std::move(centres)),
        bytes_(owns_centres ? allocated_bytes(centres_) : 0) {}

  [[nodiscard]] std::unique_ptr<DecodePolicy> clone() const override {
    return std::make_unique<TrigonometricCuts>(*this);
  }
  [[nodiscard]] int64_t bytes() const override { return bytes_; }

  [[nodiscard]] std::vector<std::string> warnings() const override {
    if (!rule_.protect_prompt || prompt_tokens_at_cut() < capacity()) return {};
    return {"the prompt is not shorter than the budget, so none of it was protected"};
  }

 protected:
  Scores score(LayerView& layer, WatchedBudget budget) const override {
    const bool protects = rule_.protect_prompt && prompt_tokens() < *budget->tokens;
    const Tensor pinned = in_prompt(layer, protects ? prompt_tokens() : 0).unsqueeze(1);
    const Tensor count = pinned.logical_not().sum(2, /*keepdim=*/true);
    const auto unpinned_mean = [&](const Tensor& values) {
      return values.masked_fill(pinned, 0).sum(2, /*keepdim=*/true).div(count);
    };
    const Tensor logits = rule_.expected_logits(layer, centres_).to(at::kDouble);
    const Tensor centred = logits.sub(unpinned_mean(logits));
    const Tensor standard = centred.div(unpinned_mean(centred.square()).sqrt().clamp_min(1e-6));
    return {standard.masked_fill(pinned, kInfinity).amax(1)};
  }

 private:
  TrigonometricRule rule_;
  Tensor centres_;  // see query_centres
  int64_t bytes_;
};

struct TriAttention : Press, TrigonometricRule {
  Artefact statistics{"model.safetensors"};
  int64_t compression_interval = 128;
  std::string scope = "model";

  void declare(PressParams& params) override {
    statistics.declare(params, "path",
                       "The authors' .pt file or its URL, or what `kvbench calibrate` wrote. By "
                       "default the statistics are taken from each context's own queries.");
    declare_interval(params, compression_interval);
    params.add("scope", scope, {"model", "layer"},
               "With model, the scores are averaged over the layers, so that all layers keep the "
               "same positions. With layer, each layer follows its own scores.");
    params.add("max_offset", max_offset, between(1, 1 << 30),
               "Scores are averaged over queries that lie 1, 2, 4, ... and at most this many "
               "positions ahead.");
    params.add("protect_prompt", protect_prompt,
               "Whether the prompt is always kept, provided that it is shorter than the budget.");
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    if (model.head_dim % 2 != 0) {
      throw InputError("{}: needs an even head width, and it is {}", name(), model.head_dim);
    }
    if (!statistics.is_given()) return;
    statistics.load(*this, model, /*published=*/"");
    for (const char* tensor : kCentreNames) {
      statistics.require(tensor, {std::ssize(model.layers), model.query_heads, model.head_dim / 2});
    }
  }

  void describe(Parts& parts) const override {
    parts.policy = PolicyInfo{};
    if (scope == "model") parts.reconcile = ScheduledCuts::reconcile;
  }

  [[nodiscard]] Tensor centres_of(LayerView& layer) const {
    if (!statistics.is_given()) {
      return layer.remembered("query_centres", [&] { return query_centres(layer); });
    }
    std::vector<Tensor> parts(kCentreNames.size());
    std::ranges::transform(kCentreNames, parts.begin(), [&](const char* tensor) {
      return statistics.get(tensor, layer.device())[layer.place().index];
    });
    return at::stack(parts);
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const ScheduledCuts::Schedule schedule{compression_interval, scope == "model"};
    return ScheduledCuts::select(
        layer, std::make_shared<TrigonometricCuts>(*this, layer, budget, schedule, *this,
                                                   centres_of(layer), !statistics.is_given()));
  }
};

const RegisterPress<TriAttention> kTriAttention{
    {.name = "triattention",
     .summary = "Keeps the keys that the mean query before RoPE would attend to from positions "
                "ahead, while the answer grows.",
     .source = "arXiv 2604.04921; WeianMao/triattention",
     .departures = {"Without path, the statistics come from the context's own queries.",
                    "If the prompt is not shorter than the budget, nothing is protected. The "
                    "original then drops every generated token.",
                    "Queries are taken after the query norm of a model that has one.",
                    "Ties keep the earlier entry, where the original adds noise. Its scope with "
                    "one kept set for all heads is left out."},
     .example = "triattention(compression_interval=4)"}};

}  // namespace
}  // namespace kvbench::presses
