#include "cache/ragged_cache.h"

#include <array>
#include <numeric>

namespace kvbench::cache {
namespace {

constexpr int32_t kSparePosition = std::numeric_limits<int32_t>::max();

// One warp of a GPU moves a row, so a tensor that is larger than this is not cleared as one row.
constexpr size_t kLongestRowBytes = size_t{1} << 20U;

std::vector<int64_t> marked_slots(const bool* marks, kernels::HeadSpan head) {
  std::vector<int64_t> slots;
  for (int64_t index = 0; index < head.length; ++index) {
    if (marks[index]) slots.push_back(head.start + index);
  }
  return slots;
}

}  // namespace

// A head grows by a sixteenth, which bounds both the waste and the copying. An empty one is about
// to take a question, and gets room for a short answer too.
int64_t grown_capacity(int64_t length, int64_t wanted, int64_t growth_limit) {
  const int64_t roomy = length == 0 ? wanted + 32 : length + std::max<int64_t>(16, length / 16);
  return std::max(wanted, std::min(growth_limit, roomy));
}

RaggedCache::RaggedCache(const kernels::KeyValues& entries)
    : keys_(std::make_unique<ExactStore>(entries.keys)),
      values_(std::make_unique<ExactStore>(entries.values)),
      positions_(entries.positions),
      bias_(entries.bias),
      heads_(entries.heads) {}

RaggedCache RaggedCache::gathered(const SlotLists& slots, kernels::Indices capacities) const {
  RaggedCache result;
  std::vector<int64_t> from;
  std::vector<int64_t> to;
  int64_t start = 0;
  for (size_t head = 0; head < slots.size(); ++head) {
    result.heads_.push_back({start, std::ssize(slots[head])});
    from.insert(from.end(), slots[head].begin(), slots[head].end());
    to.resize(from.size());
    std::iota(to.end() - std::ssize(slots[head]), to.end(), start);
    start += capacities.empty() ? std::ssize(slots[head]) : capacities[head];
  }
  result.keys_ = keys_->rearranged(from, to, start);
  result.values_ = values_->rearranged(from, to, start);
  result.positions_ = positions_.new_full({start}, kSparePosition);
  kernels::copy_rows(positions_, from, result.positions_, to);
  if (bias_.defined()) result.bias_ = rearrange(bias_, from, to, start);
  if (state_.defined()) result.state_ = rearrange(state_, from, to, start);
  result.growth_limit_ = growth_limit_;
  result.codes_at_once_ = codes_at_once_;
  return result;
}

RaggedCache RaggedCache::compacted(const Tensor& kept, const Tensor& state) const {
  TORCH_CHECK(kept.size(0) % head_count() == 0 && kept.size(1) == longest_head(), "a kept set of ",
              kept.sizes(), " does not fit the cache");
  const Tensor marks = kept.cpu().contiguous();
  const int64_t copies = kept.size(0) / head_count();
  SlotLists slots;
  for (int64_t head = 0; head < kept.size(0); ++head) {
    slots.push_back(
        marked_slots(marks.data_ptr<bool>() + head * kept.size(1), heads_[head / copies]));
  }
  RaggedCache result = gathered(slots, {});
  if (state.defined()) {
    result.state_ = state.flatten(0, 1).index_select(
        0, upload(marks.flatten().nonzero().squeeze(1), state.device()));
  }
  return result;
}

int64_t RaggedCache::bytes_for(int64_t entries) const {
  const Tensor keys = keys_->read();
  const int64_t channels = keys.size(1) + values_->read().size(1);
  return entries * (channels * keys.element_size() + positions_.element_size()) +
         head_count() * kHeadBytes;
}

int64_t RaggedCache::capacity(int64_t head) const {
  return (head + 1 < head_count() ? heads_[head + 1].start : slots()) - heads_[head].start;
}

void RaggedCache::reserve(kernels::Indices lengths) {
  bool fits = true;
  for (int64_t head = 0; head < head_count(); ++head) fits &= lengths[head] <= capacity(head);
  if (fits) return;
  std::vector<int64_t> capacities;
  capacities.reserve(heads_.size());
  for (int64_t head = 0; head < head_count(); ++head) {
    capacities.push_back(grown_capacity(heads_[head].length, lengths[head], growth_limit_));
  }
  *this = gathered(filled_slots(), capacities);
}

RaggedCache::SlotLists RaggedCache::filled_slots() const {
  SlotLists slots;
  for (const kernels::HeadSpan& head : heads_) {
    std::vector<int64_t>& filled = slots.emplace_back(head.length);
    std::iota(filled.begin(), filled.end(), head.start);
  }
  return slots;
}

RaggedCache RaggedCache::without_entries() const {
  const kernels::KeyValues entries = read_packed();
  return RaggedCache({without_rows(entries.keys), without_rows(entries.values),
                      without_rows(positions_), std::vector<kernels::HeadSpan>(heads_.size())});
}

RaggedCache RaggedCache::clone() const {
  std::vector<int64_t> capacities(heads_.size());
  for (int64_t head = 0; head < head_count(); ++head) capacities[head] = capacity(head);
  return gathered(filled_slots(), capacities);
}

std::vector<int64_t> RaggedCache::lengths() const {
  std::vector<int64_t> lengths(heads_.size());
  std::ranges::transform(heads_, lengths.begin(), &kernels::HeadSpan::length);
  return lengths;
}

void RaggedCache::lengthen(kernels::Indices first_indices, int64_t count) {
  std::vector<int64_t> wanted = lengths();
  for (int64_t head = 0; head < head_count(); ++head) {
    TORCH_CHECK(first_indices[head] <= wanted[head], "a write would leave a gap");
    if (first_indices[head] == kSkip) continue;
    wanted[head] = std::max(wanted[head], first_indices[head] + count);
  }
  reserve(wanted);
  for (int64_t head = 0; head < head_count(); ++head) heads_[head].length = wanted[head];
}

void RaggedCache::write(const NewEntries& entries, const kernels::Targets& first_indices,
                        kernels::RowMoves* deferred) {
  const int64_t kv_heads = entries.keys.size(1);
  std::vector<int64_t> from;
  std::vector<int64_t> slots;
  std::vector<int64_t> position_rows;
  for (int64_t head = 0; head < head_count(); ++head) {
    if (first_indices.rows[head] == kSkip) continue;
    for (int64_t token = 0; token < entries.count; ++token) {
      from.push_back((entries.first_row + token) * kv_heads + head * kv_heads / head_count());
      slots.push_back(heads_[head].start + first_indices.rows[head] + token);
      position_rows.push_back(entries.first_row + token);
    }
  }
  const kernels::Targets to{slots, first_indices.shifts, first_indices.reach};
  kernels::RowMoves own;
  kernels::RowMoves& moves = deferred == nullptr ? own : *deferred;
  keys_->write(entries.keys.flatten(0, 1), from, to, moves);
  values_->write(entries.values.flatten(0, 1), from, to, moves);
  moves.add(entries.positions, position_rows, positions_, to);
  if (bias_.defined()) moves.add_zeros(bias_, to);
  if (state_.defined()) moves.add_zeros(state_, to);
  own.run();
  if (codes_at_once_) settle();
}

void RaggedCache::allocate(int64_t count, Clearing& clearing) {
  TORCH_CHECK(slots() == 0 && !keys_->coded() && !values_->coded(), "the cache is not a new one");
  const int64_t each = grown_capacity(0, count, growth_limit_);
  const int64_t all = each * head_count();
  const std::array<int64_t, 1> first{0};
  for (std::unique_ptr<RowStore>* store : {&keys_, &values_}) {
    const Tensor none = (*store)->read();
    const Tensor rows = none.new_empty({all, none.size(1)});
    if (rows.nbytes() > kLongestRowBytes) {
      rows.zero_();
    } else {
      clearing.moves.add_zeros(rows.view({1, -1}), {first});
    }
    *store = std::make_unique<ExactStore>(rows);
  }
  Tensor& spare = clearing.spare_positions[all];
  if (!spare.defined()) spare = positions_.new_full({1, all}, kSparePosition);
  positions_ = positions_.new_empty({all});
  clearing.moves.add(spare, first, positions_.view({1, -1}), {first});
  for (int64_t head = 0; head < head_count(); ++head) heads_[head].start = head * each;
}

void RaggedCache::append(const NewEntries& entries) {
  const std::vector<int64_t> ends = lengths();
  if (entries.step.defined()) {
    write(entries, {ends, entries.step, room()}, entries.deferred);
    return;
  }
  lengthen(ends, entries.count);
  write(entries, {ends}, entries.deferred);
}

void RaggedCache::replace_last(const NewEntries& entries) {
  if (!entries.step.defined()) {
    for (kernels::HeadSpan& head : heads_) head.length -= entries.count;
  }
  append(entries);
}

void RaggedCache::place(const NewEntries& token, kernels::Indices indices) {
  TORCH_CHECK(token.count == 1 && indices.size() == heads_.size(), "place takes one token");
  lengthen(indices, 1);
  write(token, {indices}, nullptr);
}

void RaggedCache::overwrite(const NewEntries& token, const Tensor& indices) {
  TORCH_CHECK(token.count == 1, "overwrite takes one token");
  write(token, {std::vector<int64_t>(heads_.size()), indices, longest_head()}, nullptr);
}

void RaggedCache::remove(const Tensor& indices) {
  const int64_t length = longest_head();
  std::vector<int64_t> lasts;
  std::vector<int64_t> starts;
  for (kernels::HeadSpan& head : heads_) {
    TORCH_CHECK(head.length == length && length > 0, "the heads differ in length, or are empty");
    lasts.push_back(head.start + --head.length);
    starts.push_back(head.start);
  }
  move_entries(lasts, {starts, indices, length});
}

void RaggedCache::move_entries(kernels::Indices from, const kernels::Targets& to) {
  kernels::RowMoves moves;
  keys_->move(from, to, moves);
  values_->move(from, to, moves);
  moves.add(positions_, from, positions_, to);
  if (bias_.defined()) moves.add(bias_, from, bias_, to);
  if (state_.defined()) moves.add(state_, from, state_, to);
  moves.run();
}

int64_t RaggedCache::room() const {
  int64_t least = slots();
  for (int64_t head = 0; head < head_count(); ++head) {
    least = std::min(least, capacity(head) - heads_[head].length);
  }
  return least;
}

void RaggedCache::extend() {
  TORCH_CHECK(room() > 0, "no slot is spare");
  for (kernels::HeadSpan& head : heads_) ++head.length;
}

void RaggedCache::retain(const Tensor& kept) {
  TORCH_CHECK(kept.numel() == slots(), "retain takes one flag for each slot");
  const Tensor marks = kept.cpu().contiguous();
  SlotLists slots;
  for (const kernels::HeadSpan& head : heads_) {
    slots.push_back(marked_slots(marks.data_ptr<bool>() + head.start, head));
  }
  *this = gathered(slots, {});
}

void RaggedCache::discard(const Tensor& marked) {
  const Tensor marks = marked.cpu().contiguous();
  const bool* is_marked = marks.data_ptr<bool>();
  std::vector<int64_t> lasts;
  std::vector<int64_t> holes;
  for (kernels::HeadSpan& head : heads_) {
    int64_t end = head.start + head.length;
    for (const int64_t hole : marked_slots(is_marked + head.start, head)) {
      while (end > hole && is_marked[end - 1]) --end;
      if (end <= hole) break;
      lasts.push_back(--end);
      holes.push_back(hole);
    }
    head.length = end - head.start;
  }
  move_entries(lasts, {holes});
}

void RaggedCache::set_values(const Tensor& rows) {
  const std::vector<int64_t> all = count_up(slots());
  kernels::RowMoves moves;
  values_->write(rows.contiguous(), all, {all}, moves);
  moves.run();
}

void RaggedCache::recode(const Store& store) {
  for (auto [rows, coding] : {std::pair{&keys_, &store.keys}, {&values_, &store.values}}) {
    if (!*coding || (*rows)->coded()) continue;
    if (auto coded = (*coding)((*rows)->read(), heads_)) *rows = std::move(coded);
  }
  codes_at_once_ = store.codes_at_once;
  if (store.positions.list.defined()) {
    TORCH_CHECK(store.positions.list.sizes() == positions_.sizes(), "the positions do not fit");
    positions_ = store.positions.list;
    counts_positions_ = store.positions.is_counted;
  }
  settle();
}

void RaggedCache::settle() {
  keys_->settle(heads_);
  values_->settle(heads_);
}

kernels::KeyValues RaggedCache::read() const {
  return {keys_->read(), values_->read(), positions_, heads_, bias_};
}

kernels::KeyValues RaggedCache::read_packed() const {
  kernels::KeyValues entries{.positions = positions_,
                             .heads = heads_,
                             .bias = bias_,
                             .coded_keys = keys_->coded(),
                             .coded_values = values_->coded()};
  entries.keys = entries.coded_keys ? entries.coded_keys->exact.slice(0, 0, 0) : keys_->read();
  entries.values =
      entries.coded_values ? entries.coded_values->exact.slice(0, 0, 0) : values_->read();
  return entries;
}

int64_t RaggedCache::longest_head() const {
  return std::ranges::max(heads_, {}, &kernels::HeadSpan::length).length;
}

Tensor RaggedCache::of_head(const Tensor& by_slot, int64_t head) const {
  return by_slot.narrow(0, heads_[head].start, heads_[head].length);
}

Tensor RaggedCache::by_head(const Tensor& by_slot) const {
  for (int64_t head = 1; head < head_count(); ++head) {
    TORCH_CHECK(heads_[head].length == heads_[0].length && capacity(head) == capacity(0),
                "the heads differ in length");
  }
  return by_slot.unflatten(0, {head_count(), capacity(0)}).narrow(1, 0, heads_[0].length);
}

Tensor RaggedCache::held(int64_t limit) const {
  Tensor marks = at::zeros({head_count(), limit}, at::kBool);
  const std::vector<int32_t> position = to_vector<int32_t>(positions_);
  bool* row = marks.data_ptr<bool>();
  for (const kernels::HeadSpan& head : heads_) {
    for (int64_t slot = head.start; slot < head.start + head.length; ++slot) {
      if (position[slot] < limit) row[position[slot]] = true;
    }
    row += limit;
  }
  return marks;
}

int64_t RaggedCache::bytes() const {
  return keys_->bytes() + values_->bytes() + (counts_positions_ ? allocated_bytes(positions_) : 0) +
         allocated_bytes(bias_) + allocated_bytes(state_) + head_count() * kHeadBytes;
}

double RaggedCache::read_bytes_per_key() const {
  return slots() > 0 ? keys_->read_bytes_per_row(slots()) : 0;
}

double RaggedCache::read_bytes_per_entry() const {
  if (slots() == 0) return 0;
  const int64_t bias = bias_.defined() ? bias_.element_size() : 0;
  return read_bytes_per_key() + values_->read_bytes_per_row(slots()) + static_cast<double>(bias);
}

}  // namespace kvbench::cache
