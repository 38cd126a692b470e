// Cuts attention calls into tiles and spreads them over the threads.
#include <ATen/ceil_div.h>

#include <deque>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/tile.h"

namespace kvbench::kernels::cpu {
namespace {

// With fewer tiles than this for each thread, their keys are split among the threads.
constexpr int64_t kLeastTilesOfThread = 4;
constexpr int64_t kLeastKeysOfPart = 128;

// A choice of pages as a flag for each key of one head: bool [group or 1, rows, keys].
Tensor chosen_keys(const AttentionCall& call, int64_t head) {
  const auto& [flags, page_size] = call.pages;
  const auto [start, length] = call.cache.heads[head];
  const int64_t first = call.cache.positions.data_ptr<int32_t>()[start];
  const int64_t pages = flags.size(3);
  const int64_t rows = flags.size(1) * flags.size(2);
  const int64_t count = std::min(length, pages * page_size - first);
  Tensor keys = at::empty({flags.size(1), flags.size(2), length}, at::kBool);
  for (int64_t row = 0; row < rows; ++row) {
    const bool* chosen = flags.data_ptr<bool>() + (head * rows + row) * pages + first / page_size;
    bool* marks = keys.data_ptr<bool>() + row * length;
    std::fill_n(marks, length, false);
    if (page_size == 1) {
      std::copy_n(chosen, count, marks);
      continue;
    }
    for (int64_t key = -(first % page_size); key < count; key += page_size) {
      if (!*chosen++) continue;
      std::fill(marks + std::max<int64_t>(key, 0), marks + std::min(key + page_size, count), true);
    }
  }
  return keys;
}

class TilePlan {
 public:
  TilePlan(const Queries& queries, std::span<const AttentionCall> calls, const Attention& state)
      : queries_(queries), state_(state) {
    int64_t tokens = 0;
    for (const AttentionCall& call : calls) {
      for (const QueryRange& range : call.ranges) tokens += range.rows;
    }
    rows_.reserve(tokens * queries.vectors.size(1));  // tiles point into it
    for (const AttentionCall& call : calls) add_call(call);
  }

  void run() {
    if (std::ssize(work_) < kLeastTilesOfThread * threads_) split_keys();
    const int64_t count = std::ssize(work_);
    if (partial_sums_.empty()) {
      share_among_threads(count, [&](int64_t i) { attend_tile(work_[i].tile); });
    } else {
      // Each worker takes a fixed share, so the sums are added in the same order in every run.
      share_among_threads(threads_, [&](int64_t worker) {
        for (int64_t i = worker; i < count; i += threads_) {
          Tile tile = work_[i].tile;
          tile.column_sums += worker * work_[i].worker_stride;
          attend_tile(tile);
        }
      });
    }
    for (const Part& part : parts_) merge(part);
    for (const auto& [total, by_worker] : partial_sums_) total.add_(by_worker.sum(0));
  }

 private:
  struct Work {
    Tile tile;
    int64_t worker_stride;  // between the workers' copies of the column sums
    bool is_prefill;
  };

  // The state of a tile's rows over one part of its keys.
  struct Part {
    std::span<const TileRow> whole;
    std::vector<TileRow> rows;
    std::vector<float> values;
  };

  void split_keys() {
    for (size_t i = 0, tiles = work_.size(); i < tiles; ++i) {
      const Tile tile = work_[i].tile;
      if (tile.column_sums != nullptr || state_.entropy.defined()) continue;
      const int64_t parts = std::clamp<int64_t>(tile.end / kLeastKeysOfPart, 1, threads_);
      work_[i].tile.end = tile.end / parts;
      for (int64_t index = 1; index < parts; ++index) {
        Tile& later = work_.emplace_back(tile).tile;
        later.rows = add_part(tile).rows;
        later.begin = tile.end * index / parts;
        later.end = tile.end * (index + 1) / parts;
      }
    }
  }

  const Part& add_part(const Tile& tile) {
    Part& part = parts_.emplace_back(tile.rows, std::vector(tile.rows.begin(), tile.rows.end()));
    part.values.resize(part.rows.size() * (tile.head_dim + 1));
    float* free = part.values.data();
    for (TileRow& row : part.rows) {
      row.output = free;
      row.log_sum_exp = free + tile.head_dim;
      *row.log_sum_exp = -kInfinity;
      free += tile.head_dim + 1;
    }
    return part;
  }

  void merge(const Part& part) const {
    for (size_t i = 0; i < part.rows.size(); ++i) {
      const TileRow& row = part.rows[i];
      if (*row.log_sum_exp == -kInfinity) continue;
      merge_into(part.whole[i], *row.log_sum_exp, row.output, 1, 1, queries_.vectors.size(2));
    }
  }

  void add_call(const AttentionCall& call) {
    const int64_t group = queries_.vectors.size(1) / std::ssize(call.cache.heads);
    Tensor sums = call.column_sums;
    int64_t worker_stride = 0;
    // If a head has several tiles, each thread gets its own copy of the sums to avoid a race.
    if (sums.defined() &&
        (call.ranges.size() > 1 || call.ranges.at(0).rows * group > shape_.most_rows)) {
      worker_stride = sums.numel();
      sums = sums.new_zeros({threads_, sums.size(0), group});
      partial_sums_.emplace_back(call.column_sums, sums);
    }
    for (int64_t head = 0; head < std::ssize(call.cache.heads); ++head) {
      if (call.cache.heads[head].length == 0) continue;
      const Work work{tile_of(call.cache, head, group, sums), worker_stride,
                      call.order == KeyOrder::kPrefill};
      const Tensor chosen =
          call.pages.flags.defined() ? chosen_.emplace_back(chosen_keys(call, head)) : Tensor();
      // A range with enough rows to fill two vectors gets its own tiles, which skip the keys that
      // it does not see. Smaller ranges share tiles, so that each key is loaded only once.
      const auto is_large = [&](const QueryRange& range) {
        return range.rows * group >= 2 * shape_.lanes;
      };
      for (const QueryRange& range : call.ranges) {
        if (!is_large(range)) continue;
        add_rows(range, call.cache.heads[head], head, group, chosen);
        cut_tiles(work);
      }
      for (const QueryRange& range : call.ranges) {
        if (!is_large(range)) add_rows(range, call.cache.heads[head], head, group, chosen);
      }
      cut_tiles(work);
    }
  }

  [[nodiscard]] Tile tile_of(const KeyValues& cache, int64_t head, int64_t group,
                             const Tensor& sums) const {
    const HeadSpan span = cache.heads[head];
    const int64_t head_dim = cache.keys.size(1);
    const int64_t offset = span.start * head_dim * cache.keys.element_size();
    const auto first_row = [&](const Tensor& rows) {
      return rows.numel() == 0 ? nullptr : static_cast<const char*>(rows.const_data_ptr()) + offset;
    };
    const bool bfloat16 = cache.keys.scalar_type() == at::kBFloat16;
    TORCH_CHECK(bfloat16 || cache.keys.scalar_type() == at::kFloat, "unsupported type of keys");
    return {.rows = {},
            .keys = first_row(cache.keys),
            .values = first_row(cache.values),
            .positions = cache.positions.data_ptr<int32_t>() + span.start,
            .begin = 0,
            .end = span.length,
            .head_dim = head_dim,
            .bfloat16 = bfloat16,
            .scale = queries_.scale,
            .window = queries_.window,
            .column_sums = sums.defined() ? sums.data_ptr<float>() + span.start * group : nullptr,
            .group = group,
            .bias = cache.bias.defined() ? cache.bias.data_ptr<float>() + span.start : nullptr,
            .coded_keys = cache.coded_keys.get(),
            .coded_values = cache.coded_values.get(),
            .start = span.start};
  }

  void add_rows(const QueryRange& range, HeadSpan span, int64_t head, int64_t group,
                const Tensor& chosen) {
    const int64_t query_heads = queries_.vectors.size(1);
    const int64_t head_dim = queries_.vectors.size(2);
    const float* vectors = queries_.vectors.data_ptr<float>();
    const int32_t* positions = queries_.positions.data_ptr<int32_t>();
    float* output = state_.output.data_ptr<float>();
    float* log_sum_exp = state_.log_sum_exp.data_ptr<float>();
    float* entropy = state_.entropy.defined() ? state_.entropy.data_ptr<float>() : nullptr;
    const Tensor& sinks = queries_.sink_logits;
    const bool* visible =
        range.visible.defined() ? range.visible.data_ptr<bool>() + span.start : nullptr;
    for (int32_t member = 0; member < group; ++member) {
      const float sink_logit =
          sinks.defined() ? sinks.data_ptr<float>()[head * group + member] : -INFINITY;
      for (int64_t row = range.first_row; row < range.first_row + range.rows; ++row) {
        const int64_t index = row * query_heads + head * group + member;
        if (chosen.defined()) {
          const int64_t own = member % chosen.size(0) * range.rows + row - range.first_row;
          visible = chosen.data_ptr<bool>() + own * span.length;
        }
        rows_.push_back({vectors + index * head_dim, output + index * head_dim, log_sum_exp + index,
                         entropy == nullptr ? nullptr : entropy + index, visible, positions[row],
                         member, sink_logit});
      }
    }
  }

  // Divides the rows added since the last cut into even tiles, each a multiple of the vector width.
  void cut_tiles(Work work) {
    const std::span<const int32_t> positions(work.tile.positions, work.tile.end);
    for (int64_t left = std::ssize(rows_) - cut_; left > 0; left = std::ssize(rows_) - cut_) {
      const int64_t tiles = at::ceil_div(left, shape_.most_rows);
      const int64_t rows = std::min(left, at::ceil_div(left, tiles * shape_.lanes) * shape_.lanes);
      work.tile.rows = std::span(rows_).subspan(cut_, rows);
      if (work.is_prefill) {
        const int32_t last = std::ranges::max(work.tile.rows, {}, &TileRow::position).position;
        work.tile.end = std::ranges::upper_bound(positions, last) - positions.begin();
      }
      work_.push_back(work);
      cut_ += rows;
    }
  }

  const Queries& queries_;
  const Attention& state_;
  TileShape shape_ = tile_shape();
  int64_t threads_ = at::get_num_threads();
  std::vector<TileRow> rows_;
  std::vector<Tensor> chosen_;  // Rows point into these.
  int64_t cut_ = 0;
  std::vector<Work> work_;
  std::deque<Part> parts_;
  std::vector<std::pair<Tensor, Tensor>> partial_sums_;
};

}  // namespace

void CpuKernels::attend(const Queries& queries, std::span<const AttentionCall> calls,
                        Attention& state) const {
  if (queries.vectors.size(2) % kHeadDimMultiple != 0) {
    Kernels::attend(queries, calls, state);
    return;
  }
  TilePlan(queries, calls, state).run();
}

}  // namespace kvbench::kernels::cpu
