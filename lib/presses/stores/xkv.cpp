#include <ATen/ops/linalg_eigh.h>

#include <set>

#include "presses/registry/registry.h"
#include "presses/stores/factor_store.h"

namespace kvbench::presses {
namespace {

// A layer's keys, or its values.
struct LayerMatrix {
  Tensor entries;  // [heads, tokens, head_dim], as the prefill stored them
  std::optional<model::RopeSpec> rope;
  // In a group's last layer this receives the group's eigenvectors, so that all budgets share them.
  Tensor eigenvectors;
  std::optional<LayerFactors> factors{};  // Without them the entries stay exact.

  // float32 [count, heads * head_dim], before RoPE
  [[nodiscard]] Tensor last_rows(int64_t count, int64_t next_position) const {
    Tensor rows = entries.slice(1, entries.size(1) - count).transpose(0, 1).to(at::kFloat);
    if (!rope) return rows.flatten(1);
    const Tensor positions = at::arange(next_position - count, next_position, rows.device());
    return model::Rotation(*rope, positions).undo(rows).flatten(1);
  }
};

// `select` leaves this edit in each layer, and `reconcile` gives it the factors.
struct LowRankEdit {
  std::array<LayerMatrix, 2> matrices;  // the keys and the values
  int64_t next_position;
  int64_t tokens;  // the last ones, which are within the layer's sliding window
  cache::SharedPositions positions{};

  void operator()(Entries& entries, const Tensor& /*kept*/) const {
    const auto replace = [this](const LayerMatrix& matrix, Tensor& rows, cache::Coding& coding) {
      if (!matrix.factors) return;
      rows = at::cat({rows.slice(1, 0, rows.size(1) - tokens), matrix.factors->product()}, 1);
      coding = FactorStore::coding(*matrix.factors);
    };
    replace(matrices[0], entries.keys, entries.read_only_store.keys);
    replace(matrices[1], entries.values, entries.read_only_store.values);
    entries.read_only_store.positions = positions;
  }
};

using LayerGroup = std::span<LowRankEdit* const>;

// The right singular vectors as columns, the most important first.
Tensor singular_vectors(const Tensor& matrix) {
  constexpr int64_t kRowsInDouble = 4096;
  const Tensor gram = matrix.new_zeros({matrix.size(1), matrix.size(1)}, at::kDouble);
  for (const Tensor& rows : matrix.split(kRowsInDouble)) {
    const Tensor wide = rows.to(at::kDouble);
    gram.addmm_(wide.t(), wide);
  }
  if (!gram.isfinite().all().item<bool>()) throw RunError("xkv: a key or value is not finite");
  return std::get<1>(at::linalg_eigh(gram)).flip(1);
}

// Replaces the group's keys (side 0) or values (side 1) by their best approximation of that rank.
void factorize(LayerGroup group, size_t side, int64_t tokens, int64_t rank) {
  const Tensor& vectors = group.back()->matrices[side].eigenvectors;
  std::vector<Tensor> columns;
  for (const LowRankEdit* layer : group) {
    columns.push_back(
        layer->matrices[side].last_rows(tokens, layer->next_position).to(vectors.device()));
  }
  const Tensor matrix = at::cat(columns, 1);
  // The work grows with the cube of the vectors' length, so they are those of the shorter side.
  const bool is_wide = tokens < matrix.size(1);
  if (vectors.numel() == 0) {
    const Tensor found = singular_vectors(is_wide ? matrix.t() : matrix);
    vectors.resize_(found.sizes()).copy_(found);
  }
  const Tensor basis = vectors.slice(1, 0, rank);
  const at::ScalarType dtype = group[0]->matrices[side].entries.scalar_type();
  const Tensor left = matrix.new_empty({tokens, rank}, dtype);
  left.copy_(is_wide ? basis : matrix.mm(basis));
  const Tensor all_right = is_wide ? basis.t().mm(matrix) : basis.t();
  const std::vector<Tensor> parts = all_right.chunk(std::ssize(group), 1);
  for (size_t i = 0; i < group.size(); ++i) {
    auto& [entries, rope, eigenvectors, factors] = group[i]->matrices[side];
    const Tensor right = entries.new_empty({rank, entries.size(0), entries.size(2)});
    right.flatten(1).copy_(parts[i]);
    factors = {left, right, i == 0, group[i]->tokens, group[i]->next_position, rope};
  }
}

// No layer evicts, so layers with equally many entries need only one list of their positions.
void share_positions(LayerGroup layers) {
  std::map<std::pair<int64_t, at::DeviceIndex>, Tensor> lists;
  // Each GPU has its own copy. Only one is counted, so that the bytes do not depend on the devices.
  std::set<int64_t> counted;
  for (LowRankEdit* layer : layers) {
    const Tensor& keys = layer->matrices[0].entries;
    const auto [list, is_new] = lists.try_emplace({layer->tokens, keys.device().index()});
    if (is_new) {
      list->second = at::arange(layer->next_position - layer->tokens, layer->next_position,
                                keys.options().dtype(at::kInt))
                         .repeat({keys.size(0)});
    }
    layer->positions = {list->second, counted.insert(layer->tokens).second};
  }
}

struct Xkv : Press {
  int64_t group_size = 4;
  std::optional<int64_t> rank_k;
  std::optional<int64_t> rank_v;

  void declare(PressParams& params) override {
    params.add("group_size", group_size, at_least(1),
               "How many consecutive layers are factored together.");
    params.add("rank_k", rank_k, at_least(1),
               "The rank of a group's keys. With both ranks given, xkv takes no budget.");
    params.add("rank_v", rank_v, at_least(1), "The rank of a group's values.");
  }

  void validate() const override {
    if (rank_k.has_value() == rank_v.has_value()) return;
    throw InputError("give both rank_k and rank_v, or neither and a budget");
  }

  void describe(Parts& parts) const override {
    parts.takes_budget = !rank_k;
    parts.low_rank = true;
    parts.reconcile = std::bind_front(&Xkv::reconcile, this);
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    const LayerPlace& place = layer.place();
    const auto eigenvectors = [&](std::string_view side) {
      return layer.remembered(fmt::format("xkv {} {} {}", group_size, place.index, side),
                              [&] { return layer.stored_keys().new_empty({0}, at::kFloat); });
    };
    const int64_t end = layer.next_position();
    const LayerMatrix keys{layer.stored_keys(), place.spec->rope.at_length(end),
                           eigenvectors("keys")};
    const LayerMatrix values{layer.stored_values(), std::nullopt, eigenvectors("values")};
    Selection selection = keep_all(layer);
    selection.edits = {LowRankEdit{{keys, values}, end, end - place.spec->expired_before(end)}};
    return selection;
  }

  // For matrices of `tokens` rows and `columns` columns. A rank of `columns` keeps one exact.
  [[nodiscard]] std::array<int64_t, 2> ranks(int64_t context_tokens, int64_t tokens,
                                             int64_t columns, const Budget& budget) const {
    if (rank_k) return {std::min(*rank_k, columns), std::min(*rank_v, columns)};
    const int64_t kept = budget.kept(context_tokens);
    if (kept >= tokens) return {columns, columns};
    const int64_t both = 2 * kept * columns / (tokens + columns);
    if (both < 2 && budget.is_in_bytes()) {
      throw RunError("xkv: the byte budget is too small for factors of rank 1");
    }
    const int64_t of_keys = std::max<int64_t>(1, 2 * both / 5);
    return {of_keys, std::max<int64_t>(1, both - of_keys)};
  }

  void reconcile(std::span<Selection> selections, const Budget& budget) const {
    std::vector<LowRankEdit*> layers;
    for (Selection& selection : selections) {
      layers.push_back(selection.edits.at(0).target<LowRankEdit>());
    }
    for (LayerGroup rest = layers; !rest.empty();) {
      const LayerGroup group = rest.first(std::min(group_size, std::ssize(rest)));
      rest = rest.subspan(group.size());
      const Tensor& keys = group[0]->matrices[0].entries;
      const int64_t tokens = std::ranges::max(group, {}, &LowRankEdit::tokens)->tokens;
      const int64_t columns = std::ssize(group) * keys.size(0) * keys.size(2);
      const std::array rank = ranks(keys.size(1), tokens, columns, budget);
      for (const size_t side : {0, 1}) {
        if (rank[side] * (tokens + columns) < tokens * columns) {
          factorize(group, side, tokens, rank[side]);
        }
      }
    }
    share_positions(layers);
    // The edits must not keep the full cache alive.
    for (LowRankEdit* layer : layers) {
      for (LayerMatrix& matrix : layer->matrices) matrix = {.factors = matrix.factors};
    }
  }
};

const RegisterPress<Xkv> kXkv{
    {.name = "xkv",
     .summary = "Stores the context of several layers together as low-rank factors, and evicts "
                "nothing. Compare it by bytes, not by ratio.",
     .source = "abdelfattah-lab/xKV",
     .departures = {"The factors are really stored, where the original multiplies them out again. "
                    "Each pass multiplies out one layer at a time, so decoding is slower.",
                    "Without ranks it takes a budget, and chooses ranks that cost as many bytes.",
                    "A question that is fed apart sees the context."}}};

}  // namespace
}  // namespace kvbench::presses
