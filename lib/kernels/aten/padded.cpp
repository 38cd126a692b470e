#include "kernels/aten/padded.h"

namespace kvbench::kernels::aten {
namespace {

constexpr int64_t kMostBlockRows = 512;

// Marks the slots that each range's mask hides: bool [ranges, slots rounded up to a multiple of 8].
Tensor outside_masks(const Bucket& bucket) {
  const Tensor& keys = bucket.call().cache.keys;
  Tensor whole;
  std::vector<Tensor> masks;
  for (const QueryRange* range : bucket.ranges) {
    if (!range->visible.defined() && !whole.defined()) {
      whole = keys.new_full({(keys.size(0) + 7) / 8}, 255, at::kByte);
    }
    masks.push_back(range->visible.defined() ? range->visible : whole);
  }
  const Tensor bits = to_tensor(std::vector<uint8_t>{1, 2, 4, 8, 16, 32, 64, 128}, keys.device());
  return at::stack(masks).unsqueeze(2).bitwise_and(bits).eq(0).flatten(1);
}

}  // namespace

PaddedBucket::PaddedBucket(const Queries& queries, const Bucket& bucket)
    : queries_(queries), bucket_(bucket), length_(bucket.longest_head()) {
  const std::vector<HeadSpan> spans = bucket.spans();
  first_ = spans[0];
  pitch_ = spans.size() > 1 ? spans[1].start - first_.start : length_;
  const int64_t filled_slot = std::ranges::max(spans, {}, &HeadSpan::length).start;
  bool is_even = bucket.calls.size() == 1;
  std::vector<int64_t> table;
  for (int64_t head = 0; head < std::ssize(spans); ++head) {
    const auto [start, length] = spans[head];
    is_even &= length == length_ && start == first_.start + head * pitch_;
    table.insert(table.end(), {length > 0 ? start : filled_slot, length});
  }
  if (!is_even) {
    const Tensor sent = to_tensor(table, queries.vectors.device()).view({-1, bucket.heads(), 2});
    const Tensor indices = at::arange(length_, sent.options());
    excluded_ = indices.ge(sent.narrow(2, 1, 1));
    // The padding repeats a filled slot, since even a masked NaN would spoil the output.
    slots_ = indices.mul(excluded_.logical_not()).add(sent.narrow(2, 0, 1));
  }
  if (bucket.has_masks()) {
    const Tensor outside = by_head(outside_masks(bucket).t()).squeeze(0).permute({2, 0, 1});
    excluded_ = excluded_.defined() ? outside.logical_or(excluded_) : outside;
  }
  if (!excluded_.defined())
    excluded_ = queries.vectors.new_zeros({1, bucket.heads(), length_}, at::kBool);
  if (bucket.call().cache.bias.defined()) bias_ = by_head(bucket.joined(&KeyValues::bias));
  if (!ignores_positions(queries, bucket.call())) {
    positions_ = by_head(bucket.joined(&KeyValues::positions));
  }
}

Tensor PaddedBucket::by_head(const Tensor& by_slot) const {
  if (slots_.defined())
    return by_slot.index_select(0, slots_.flatten()).unflatten(0, slots_.sizes());
  return by_slot.narrow(0, first_.start, (bucket_.heads() - 1) * pitch_ + length_)
      .unfold(0, length_, pitch_)
      .movedim(-1, 1)
      .unsqueeze(0);
}

void PaddedBucket::add_column_sums(const Tensor& sums) const {
  if (!slots_.defined()) {
    by_head(bucket_.call().column_sums).add_(sums);
    return;
  }
  int64_t slots = 0;
  for (const AttentionCall* call : bucket_.calls) slots += call->column_sums.size(0);
  // A slot gets at most one term that is not 0, so the order of the additions cannot matter.
  const Tensor by_slot =
      sums.new_zeros({slots, sums.size(3)}).index_add_(0, slots_.flatten(), sums.flatten(0, 2));
  int64_t first = 0;
  for (const AttentionCall* call : bucket_.calls) {
    call->column_sums.add_(by_slot.narrow(0, first, call->column_sums.size(0)));
    first += call->column_sums.size(0);
  }
}

std::vector<Block> PaddedBucket::blocks() const {
  const int64_t rows = bucket_.ranges[0]->rows;
  // Ranges share a cache in a bucket only if their whole bias fits, so only caches are counted.
  const int64_t row_logits = std::ssize(bucket_.calls) * queries_.vectors.size(1) * length_;
  const int64_t step = std::clamp<int64_t>(kMostLogits / row_logits, 1, kMostBlockRows);
  std::vector<Block> blocks;
  for (int64_t first = 0; first < rows; first += step) {
    Block& block = blocks.emplace_back(first, std::min(step, rows - first), 0, length_);
    if (bucket_.call().order != KeyOrder::kPrefill) continue;
    if (queries_.window > 0) block.first_key = std::max<int64_t>(0, first + 1 - queries_.window);
    block.keys = first + block.rows - block.first_key;
  }
  return blocks;
}

Tensor PaddedBucket::excluded(const Block& block) const {
  Tensor excluded = block.keys_of(excluded_).unsqueeze(2);
  if (!positions_.defined()) return excluded;
  const int64_t ranges = std::ssize(bucket_.ranges);
  const QueryRange& first = *bucket_.ranges[0];
  const Tensor of_rows = block.rows_of(
      queries_.positions.narrow(0, first.first_row, ranges * first.rows).view({ranges, 1, -1, 1}));
  const Tensor of_keys = block.keys_of(positions_).unsqueeze(2);
  excluded = of_keys.gt(of_rows).logical_or(excluded);
  return queries_.window > 0 ? excluded.logical_or_(of_keys.le(of_rows.sub(queries_.window)))
                             : excluded;
}

}  // namespace kvbench::kernels::aten
