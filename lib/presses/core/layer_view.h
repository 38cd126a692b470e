#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/random.h"
#include "kernels/attention.h"
#include "model/manifest.h"
#include "presses/core/budget.h"
#include "presses/core/ranking.h"

namespace kvbench::model {
class Bundle;
class Model;
}  // namespace kvbench::model

namespace kvbench::text {
class Tokenizer;
}

namespace kvbench::presses {

class Press;
class Replay;
class Scorer;
class LayerView;

using ScoreFunction = std::function<Scores(LayerView&, WatchedBudget)>;

// Which layer of which context a view shows. The pointers outlive every answer to that context.
struct LayerPlace {
  int64_t index = 0;
  int64_t layers = 1;
  const model::LayerSpec* spec = nullptr;
  const text::Tokenizer* tokenizer = nullptr;
  uint64_t seed = 0;                            // made from the study's seed and the context
  int64_t context_tokens = 0;                   // more than the view holds, in a chunked prefill
  std::function<Tensor()> output_projection{};  // [hidden_size, query heads * head_dim]
  int64_t question_tokens = 0;  // how many of the context's last tokens are the question
  int64_t first_head = 0;       // the KV head that a view of a single head shows
  // The same as `index` and `layers`, counting only the layers that presses see.
  int64_t pressed_index = 0;
  int64_t pressed_layers = 1;
  const model::Bundle* bundle = nullptr;
  const model::Model* model = nullptr;
};

// The number of pressed layers in the model, or among its layers before `end`.
inline int64_t count_pressed(const model::Manifest& model, size_t end = std::dynamic_extent) {
  return std::ranges::count_if(std::span(model.layers).first(std::min(end, model.layers.size())),
                               &model::LayerSpec::pressed);
}

// Entries are in order of position. At prefill every token has a query; while decoding, the last
// few have.
struct LayerTensors {
  Tensor keys;                // [heads, tokens, head_dim], after RoPE, contiguous
  Tensor values;              // the same
  Tensor positions;           // int32 [heads, tokens]
  Tensor queries{};           // float32 [rows, query heads, head_dim], after RoPE, contiguous
  Tensor raw_queries{};       // before RoPE
  int64_t next_position = 0;  // the position after that of the last row
  int64_t observing = 0;      // how many of the last rows the attention statistics cover
  std::span<const Token> token_ids{};  // by position, from 0
  Tensor hidden{};                     // [rows, hidden_size]: the layer's normed input
  // Keys before RoPE. If undefined, they are recovered by the inverse rotation.
  Tensor raw_keys{};
  Replay* replay = nullptr;  // null unless the view shows the whole prefill
  // If given, the layers of a prefill share it; see LayerView::constant.
  std::shared_ptr<std::map<std::string, Tensor>> constants{};
};

// One layer as presses see it. Each statistic and ranking is computed once, on first use, and
// shared by all cells. G is the number of query heads for each KV head.
class LayerView {
 public:
  LayerView(const LayerPlace& place, LayerTensors tensors);
  // Joins views of single heads that differ in length. Such a view offers nothing but rankings.
  explicit LayerView(std::vector<LayerView> heads);

  // A view of `count` entries and their queries, as if the context ended with them. They keep their
  // positions. It needs a query for each entry. It is made once, so all cells share its rankings.
  LayerView& narrowed(int64_t first, int64_t count);
  // The entries at ascending indices [heads, count], with all of the rows.
  [[nodiscard]] LayerView gathered(const Tensor& indices) const;

  [[nodiscard]] const LayerPlace& place() const { return place_; }
  // Lets this view stand in for another layer. What it has computed so far stays as it is.
  void stand_in_for(const model::Manifest& model, int64_t layer) {
    place_.index = layer;
    place_.spec = &model.layers[layer];
    place_.pressed_index = count_pressed(model, layer);
  }
  [[nodiscard]] const LayerTensors& tensors() const { return tensors_; }
  [[nodiscard]] int64_t heads() const { return heads_; }
  [[nodiscard]] int64_t tokens() const { return tokens_; }
  [[nodiscard]] int64_t next_position() const { return tensors_.next_position; }
  [[nodiscard]] std::span<const Token> token_ids() const { return tensors_.token_ids; }
  [[nodiscard]] at::Device device() const { return tensors_.keys.device(); }
  // 0, 1, ... tokens - 1. It is a constant(), and so must not be written to.
  [[nodiscard]] Tensor indices() const;
  // bool [heads, tokens], all true
  [[nodiscard]] Tensor all_tokens() const;

  // The rows for this view's heads, of a table with a row for each KV head of the layer.
  [[nodiscard]] Tensor own_heads(const Tensor& by_head) const {
    return by_head.narrow(0, place_.first_head, heads_);
  }
  // Throws RunError if the view has none.
  [[nodiscard]] Replay& replay() const;

  // float32 [heads, tokens, head_dim]
  const Tensor& keys();
  const Tensor& values();
  [[nodiscard]] Tensor raw_keys() const;
  // The same in the cache's type, for kernels that need no copy.
  [[nodiscard]] const Tensor& stored_keys() const { return tensors_.keys; }
  [[nodiscard]] const Tensor& stored_values() const { return tensors_.values; }
  // float32 [heads, G, rows, head_dim]
  [[nodiscard]] Tensor queries() const;
  [[nodiscard]] Tensor raw_queries() const;
  // float32 [rows, hidden_size]
  [[nodiscard]] Tensor hidden() const;
  // float32 [heads, G, hidden_size, head_dim]: the columns that belong to each query head.
  [[nodiscard]] Tensor output_projection() const;

  // The weights of the last `rows` queries, or all if fewer: [heads, G, rows, tokens]. The scale is
  // 1/sqrt(head_dim), as in kvpress, or else the model's own.
  Tensor window_attention(int64_t rows, bool own_scale = false);
  // The model's own attention. It also computes the statistics that are already known to be wanted.
  const kernels::Attention& attention();
  // [heads, G, tokens]: each key's weights, summed over the queries.
  Tensor column_sums();
  // [heads, tokens]: the mean weight, over the group and over the queries that can see the key.
  Tensor column_means();
  // [heads, G, rows]
  Tensor log_sum_exp();
  Tensor row_entropy();
  // [heads, G, rows]: the weight of the keys that bool [heads, tokens] marks, within each query's
  // last `window` positions.
  Tensor mass_within(const Tensor& marked, int64_t window);

  // These cost little if they are asked for before attention runs. Later, they cost a second run.
  struct Statistics {
    bool column_sums = false;
    bool entropy = false;
  };
  void expect(Statistics wanted) { wanted_ = wanted; }
  [[nodiscard]] Statistics wanted() const { return wanted_; }

  // Calls `compute` once for each key, so that all budgets can share a term.
  const Tensor& remembered(const std::string& key, const std::function<Tensor()>& compute);
  // The same once for all layers of a prefill, so the key must name all that the result depends on.
  [[nodiscard]] Tensor constant(const std::string& key,
                                const std::function<Tensor()>& compute) const;
  // Scores and sorts once for all budgets, or once for each if the scorer looks at the budget.
  // Throws RunError if a score is NaN.
  const Ranking& ranking(const Scorer& scorer, const Budget& budget);
  // The same for a press that has scores but offers them to no wrapper.
  const Ranking& ranking(const Press& press, const ScoreFunction& score, const Budget& budget);
  // Makes the rankings that cells are about to ask for, in few launches and without waiting for the
  // device. It leaves out a scorer that fails, which fails again when ranking() is called.
  void rank_ahead(std::span<const std::pair<const Scorer*, Budget>> wanted);
  // While a list is given, ranking() does not check those for NaN, but adds them to the list.
  void defer_checks(std::vector<UncheckedScores>* list) { deferred_checks_ = list; }
  // Random draws that depend on the seed, context, press, layer and position, and on nothing else.
  [[nodiscard]] Random random(const Press& press) const;

 private:
  // The key of a ranking whose scorer looks at the budget. That of any other is the press's call.
  [[nodiscard]] std::string key_at(const Press& press, const Budget& budget) const;
  [[nodiscard]] std::string nan_error(const Press& press) const;
  const Ranking& checked(Ranking& ranking);
  [[nodiscard]] Tensor by_group(const Tensor& by_row) const;
  [[nodiscard]] Tensor query_positions(int64_t rows) const;
  [[nodiscard]] kernels::Queries observers(int64_t window) const;
  [[nodiscard]] kernels::AttentionCall whole_layer() const;

  LayerPlace place_;
  LayerTensors tensors_;
  int64_t heads_ = 0;
  int64_t tokens_ = 0;
  std::vector<LayerView> uneven_heads_;

  Tensor float_keys_;
  Tensor float_values_;
  std::map<std::pair<int64_t, bool>, Tensor> windows_;
  Statistics wanted_;
  std::optional<kernels::Attention> attention_;
  Tensor column_sums_;
  std::map<std::string, Tensor> remembered_;
  std::map<std::string, Ranking> rankings_;
  std::vector<UncheckedScores>* deferred_checks_ = nullptr;
  std::map<std::pair<int64_t, int64_t>, std::shared_ptr<LayerView>> narrowed_;
};

// `count` draws from [0, 1), as float64. They are the same on every device.
Tensor draw_uniform(Random& random, int64_t count, at::Device device);
// The same from the standard normal distribution, one uniform draw each, as float32.
Tensor draw_normal(Random& random, int64_t count, at::Device device);

}  // namespace kvbench::presses
