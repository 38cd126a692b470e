#include "engine/memory/reader_memory.h"

#include <algorithm>

namespace kvbench::engine {
namespace {

// A long pass chooses for a block of its rows at a time, so that memory is linear in the entries.
constexpr int64_t kMostChoosingRows = 64;
constexpr int64_t kMostChoiceScores = int64_t{1} << 24U;

void attend_runs(std::span<const presses::EntryRun> runs, const kernels::QueryRange& range,
                 const kernels::PageChoice& pages, const kernels::Queries& queries,
                 kernels::Attention& state) {
  for (const presses::EntryRun& run : runs) {
    const kernels::AttentionCall call{
        .cache = run.cache->read_packed(), .ranges = {range}, .pages = pages};
    kernels::attend(queries, {&call, 1}, state);
  }
}

}  // namespace

SparseAttention::SparseAttention(const presses::Reader& reader, const model::LayerSpec& spec,
                                 const cache::RaggedCache* context, int64_t context_tokens)
    : reader_(reader.clone()),
      spec_(&spec),
      context_(context),
      context_tokens_(context_tokens),
      next_position_(context_tokens) {}

SparseAttention::SparseAttention(const SparseAttention& other)
    : SparseAttention(*other.reader_, *other.spec_, other.context_, other.context_tokens_) {
  next_position_ = other.next_position_;
}

void SparseAttention::admit(const presses::Pass& pass) {
  reader_->admit(pass);
  next_position_ = pass.last_position() + 1;
}

bool SparseAttention::chooses_at(int64_t position) const {
  return position + 1 - spec_->expired_before(position) > reader_->budget();
}

void SparseAttention::attend(const cache::RaggedCache& own, const cache::NewEntries& rows,
                             const kernels::Queries& queries, kernels::Attention& state) {
  // A sliding window may have freed the start of either.
  std::vector<presses::EntryRun> runs;
  if (context_ != nullptr) runs.push_back({context_, context_tokens_ - context_->longest_head()});
  runs.push_back({&own, next_position_ - own.longest_head()});

  int64_t done = 0;
  while (done < rows.count && !chooses_at(rows.first_position + done)) ++done;
  if (done > 0) attend_runs(runs, {rows.first_row, done}, {}, queries, state);

  const int64_t block = std::clamp<int64_t>(
      kMostChoiceScores / (queries.vectors.size(1) * next_position_), 1, kMostChoosingRows);
  for (; done < rows.count; done += block) {
    const kernels::QueryRange range{rows.first_row + done, std::min(block, rows.count - done)};
    const auto by_head = [&](const Tensor& by_row) {
      return by_row.narrow(0, range.first_row, range.rows)
          .unflatten(1, {own.head_count(), -1})
          .permute({1, 2, 0, 3});
    };
    const presses::Choice choice =
        reader_->choose({by_head(queries.vectors), rows.first_position + done, *spec_, runs});
    attend_runs(runs, range, choice.pages, queries, state);
    if (choice.unread.defined()) {
      by_head(state.output).lerp_(choice.stand_in.unsqueeze(1), choice.unread.unsqueeze(3));
    }
    if (rows.count == 1) last_choice_ = choice;
  }
}

Tally SparseAttention::read_bytes(const cache::RaggedCache& own, int64_t position) const {
  const auto& [flags, page_size] = last_choice_.pages;
  // The query heads of a group read a page once, and only as much of it as they see.
  const Tensor edges =
      at::arange(0, (flags.size(3) + 1) * page_size, page_size, flags.options().dtype(at::kDouble));
  const Tensor lengths = edges.clamp_(spec_->expired_before(position), position + 1).diff();
  const Tensor entries = flags.any(1).mul(lengths).sum();
  return {last_choice_.bytes, entries.mul_(own.read_bytes_per_entry())};
}

}  // namespace kvbench::engine
