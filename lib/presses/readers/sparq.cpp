#include "kernels/rows.h"
#include "presses/core/attention_weights.h"
#include "presses/readers/reader_press.h"

namespace kvbench::presses {
namespace {

class ChannelReader final : public Reader {
 public:
  // `mean_bytes` is the size of the mean values of all heads, or 0 if they are not used.
  ChannelReader(int64_t budget, int64_t rank, int64_t recent, int64_t mean_bytes)
      : Reader(budget), rank_(rank), recent_(recent), mean_bytes_(mean_bytes) {}

  [[nodiscard]] std::unique_ptr<Reader> clone() const override {
    return std::make_unique<ChannelReader>(*this);
  }

  [[nodiscard]] Choice choose(const Candidates& candidates) const override {
    const Tensor& queries = candidates.queries;
    const int64_t width = queries.size(3);
    const Tensor sizes = queries.abs();
    const Tensor channels = kernels::mark_best(sizes.sum(1, /*keepdim=*/true), rank_);
    const Tensor of_channels = sizes.mul(channels).sum(3, /*keepdim=*/true);
    const Tensor rho = of_channels.div(sizes.sum(3, /*keepdim=*/true));
    const Tensor scale = rho.mul(width).rsqrt().masked_fill(of_channels.eq(0), 0);
    const Tensor estimates = candidates.key_products(queries.mul(channels).mul(scale));

    const Tensor scores = estimates.sum(1, /*keepdim=*/true);
    scores.masked_fill_(candidates.distances().le(recent_), kInfinity);
    candidates.hide_unseen(scores);
    const int64_t seen_keys = queries.size(0) * (candidates.end() - candidates.last_row_start());
    const double channel_bytes =
        candidates.runs.back().cache->read_bytes_per_key() / static_cast<double>(width);
    Choice choice{
        {kernels::mark_best(scores, budget())},
        static_cast<double>(seen_keys * rank_) * channel_bytes + static_cast<double>(mean_bytes_)};
    if (mean_bytes_ == 0) return choice;

    candidates.hide_unseen(estimates);
    choice.unread =
        attention_weights(estimates, candidates.spec).masked_fill_(choice.pages.flags, 0).sum(3);
    const Tensor equal_logits = queries.new_zeros({candidates.rows(), candidates.end()});
    candidates.hide_unseen(equal_logits);
    choice.stand_in = candidates.value_sums(equal_logits.softmax(1));
    return choice;
  }

  [[nodiscard]] int64_t bytes() const override { return mean_bytes_; }

 private:
  int64_t rank_;
  int64_t recent_;  // the entries before a query's own that it always reads
  int64_t mean_bytes_;
};

struct Sparq : ReaderPress {
  int64_t rank = 32;
  double recent_share = 0.25;
  bool mean_value = false;

  void declare(PressParams& params) override {
    params.add("rank", rank, at_least(1),
               "The number of key channels from which the logits are estimated. A number above the "
               "head width means all channels.");
    params.add("recent_share", recent_share, kUnitInterval,
               "The share of the budget, rounded down, that goes to the entries just before the "
               "query's own.");
    params.add(
        "mean_value", mean_value,
        "Whether the estimated weight of the unread entries goes to the mean of all values.");
    declare_dense_layers(params);
  }

  std::shared_ptr<const Reader> make_reader(LayerView& layer, int64_t budget) const override {
    const Tensor& values = layer.stored_values();
    return std::make_shared<ChannelReader>(
        budget, std::min(rank, values.size(2)),
        std::min(budget - 1, share_of(budget, recent_share)),
        mean_value ? layer.heads() * values.size(2) * values.element_size() : 0);
  }
};

const RegisterPress<Sparq> kSparq{
    {.name = "sparq",
     .summary = "Evicts nothing. Each query reads the newest entries and those that a few key "
                "channels rank highest. Compare it by read_bytes.",
     .source = "arXiv 2312.04985; graphcore-research/llm-inference-research, ann_attention.py",
     .departures = {"The budget includes the query's own entry, so it is the authors' k plus 1.",
                    "The estimates and the mean value are computed from whole keys and values, so "
                    "decoding is no faster. The bytes are those that the method needs."}}};

}  // namespace
}  // namespace kvbench::presses
