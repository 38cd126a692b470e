#include "kernels/aten/padded.h"

namespace kvbench::kernels::aten {
namespace {

constexpr int64_t kMostBlockRows = 512;

// bool [readers, slots, rounded up to a multiple of 8]: the slots that are not in a reader's view.
Tensor outside_views(const Batch& batch) {
  const Tensor& keys = batch.job().cache.keys;
  Tensor whole;
  std::vector<Tensor> views;
  for (const QueryRange* reader : batch.ranges) {
    if (!reader->visible.defined() && !whole.defined()) {
      whole = keys.new_full({(keys.size(0) + 7) / 8}, 255, at::kByte);
    }
    views.push_back(reader->visible.defined() ? reader->visible : whole);
  }
  const Tensor bits = to_tensor(std::vector<uint8_t>{1, 2, 4, 8, 16, 32, 64, 128}, keys.device());
  return at::stack(views).unsqueeze(2).bitwise_and(bits).eq(0).flatten(1);
}

}  // namespace

PaddedBatch::PaddedBatch(const Queries& queries, const Batch& batch)
    : queries_(queries), batch_(batch), length_(batch.longest_head()) {
  const std::vector<HeadSpan> spans = batch.spans();
  first_ = spans[0];
  pitch_ = spans.size() > 1 ? spans[1].start - first_.start : length_;
  const int64_t filled_slot = std::ranges::max(spans, {}, &HeadSpan::length).start;
  bool is_even = batch.jobs.size() == 1;
  std::vector<int64_t> table;
  for (int64_t head = 0; head < std::ssize(spans); ++head) {
    const auto [start, length] = spans[head];
    is_even &= length == length_ && start == first_.start + head * pitch_;
    table.insert(table.end(), {length > 0 ? start : filled_slot, length});
  }
  if (!is_even) {
    const Tensor sent = to_tensor(table, queries.vectors.device()).view({-1, batch.heads(), 2});
    const Tensor indices = at::arange(length_, sent.options());
    masked_ = indices.ge(sent.narrow(2, 1, 1));
    // The padding repeats a filled slot, since even a masked NaN would spoil the output.
    slots_ = indices.mul(masked_.logical_not()).add(sent.narrow(2, 0, 1));
  }
  if (batch.has_views()) {
    const Tensor outside = by_head(outside_views(batch).t()).squeeze(0).permute({2, 0, 1});
    masked_ = masked_.defined() ? outside.logical_or(masked_) : outside;
  }
  if (!masked_.defined())
    masked_ = queries.vectors.new_zeros({1, batch.heads(), length_}, at::kBool);
  if (!ignores_positions(queries, batch.job())) {
    positions_ = by_head(batch.joined(&KeyValues::positions));
  }
}

Tensor PaddedBatch::by_head(const Tensor& by_slot) const {
  if (slots_.defined())
    return by_slot.index_select(0, slots_.flatten()).unflatten(0, slots_.sizes());
  return by_slot.narrow(0, first_.start, (batch_.heads() - 1) * pitch_ + length_)
      .unfold(0, length_, pitch_)
      .movedim(-1, 1)
      .unsqueeze(0);
}

void PaddedBatch::add_column_sums(const Tensor& sums) const {
  if (!slots_.defined()) {
    by_head(batch_.job().column_sums).add_(sums);
    return;
  }
  int64_t slots = 0;
  for (const AttentionJob* job : batch_.jobs) slots += job->column_sums.size(0);
  // A slot gets at most one term that is not 0, so the order of the additions cannot matter.
  const Tensor by_slot =
      sums.new_zeros({slots, sums.size(3)}).index_add_(0, slots_.flatten(), sums.flatten(0, 2));
  int64_t first = 0;
  for (const AttentionJob* job : batch_.jobs) {
    job->column_sums.add_(by_slot.narrow(0, first, job->column_sums.size(0)));
    first += job->column_sums.size(0);
  }
}

std::vector<Block> PaddedBatch::blocks() const {
  const int64_t rows = batch_.ranges[0]->rows;
  // Readers share a cache only if their whole bias fits, so only those with their own count here.
  const int64_t row_logits = std::ssize(batch_.jobs) * queries_.vectors.size(1) * length_;
  const int64_t step = std::clamp<int64_t>(kMostLogits / row_logits, 1, kMostBlockRows);
  std::vector<Block> blocks;
  for (int64_t first = 0; first < rows; first += step) {
    Block& block = blocks.emplace_back(first, std::min(step, rows - first), 0, length_);
    if (batch_.job().order != KeyOrder::kPrefill) continue;
    if (queries_.window > 0) block.first_key = std::max<int64_t>(0, first + 1 - queries_.window);
    block.keys = first + block.rows - block.first_key;
  }
  return blocks;
}

Tensor PaddedBatch::mask(const Block& block) const {
  Tensor mask = block.keys_of(masked_).unsqueeze(2);
  if (!positions_.defined()) return mask;
  const int64_t readers = std::ssize(batch_.ranges);
  const QueryRange& first = *batch_.ranges[0];
  const Tensor of_rows =
      block.rows_of(queries_.positions.narrow(0, first.first_row, readers * first.rows)
                        .view({readers, 1, -1, 1}));
  const Tensor of_keys = block.keys_of(positions_).unsqueeze(2);
  mask = of_keys.gt(of_rows).logical_or(mask);
  return queries_.window > 0 ? mask.logical_or_(of_keys.le(of_rows.sub(queries_.window))) : mask;
}

}  // namespace kvbench::kernels::aten
