#include "kernels/rows.h"
#include "presses/core/attention_weights.h"
#include "presses/readers/reader_press.h"

namespace kvbench::presses {
namespace {

class OracleReader final : public Reader {
 public:
  OracleReader(int64_t budget, bool sums_group) : Reader(budget), sums_group_(sums_group) {}

  [[nodiscard]] std::unique_ptr<Reader> clone() const override {
    return std::make_unique<OracleReader>(*this);
  }

  [[nodiscard]] Choice choose(const Candidates& candidates) const override {
    Tensor scores =
        candidates.key_products(candidates.queries.mul(candidates.spec.attention_scale));
    candidates.hide_unseen(scores);
    if (sums_group_) {
      scores = attention_weights(scores, candidates.spec).sum(1, /*keepdim=*/true);
      // A weight that has underflowed to 0 must still beat an entry that is not seen.
      candidates.hide_unseen(scores);
    }
    return {{kernels::mark_best(scores, budget())}};
  }

 private:
  bool sums_group_;
};

struct OracleTopk : ReaderPress {
  std::string group = "sum";

  void declare(PressParams& params) override {
    declare_dense_layers(params);
    params.add("group", group, {"sum", "each"},
               "With sum, the query heads that share a KV head read the entries with the largest "
               "summed weight. With each, every query head reads its own best.");
  }

  std::shared_ptr<const Reader> make_reader(LayerView& /*layer*/, int64_t budget) const override {
    return std::make_shared<OracleReader>(budget, group == "sum");
  }
};

const RegisterPress<OracleTopk> kOracleTopk{
    {.name = "oracle_topk",
     .summary =
         "Evicts nothing. Each query reads the entries with its largest exact weights. It is "
         "a yardstick for other readers, and cannot be deployed.",
     .source = "graphcore-research/llm-inference-research, sparse_softmax",
     .departures = {"Finding the entries reads every key, and read_bytes leaves that out.",
                    "group=each is not in the original."}}};

}  // namespace
}  // namespace kvbench::presses
