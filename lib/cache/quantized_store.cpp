#include "cache/quantized_store.h"

#include <fmt/format.h>

#include "kernels/rows.h"

namespace kvbench::cache {
namespace {

using Sharing = Quantization::Sharing;

// A quantised slot's id is the index of its range. Other slots are empty, or have an exact row.
constexpr int32_t kEmpty = -1;
constexpr int32_t exact_id(int64_t row) { return static_cast<int32_t>(-2 - row); }
constexpr int64_t exact_row(int32_t id) { return -2 - int64_t{id}; }

class QuantizedStore final : public PackedStore {
 public:
  QuantizedStore(const Tensor& rows, const Quantization& format) : format_(format), exact_(rows) {
    const int64_t channels = rows.size(1);
    const int64_t parts = format.sharing == Sharing::kSlot      ? 1
                          : format.sharing == Sharing::kChannel ? channels
                                                                : channels / format.group_size;
    codes_ = rows.new_zeros({rows.size(0), channels * format.bits / 8}, at::kByte);
    ranges_ = {.ids = at::arange(exact_id(0), exact_id(rows.size(0)), -1, at::kInt),
               .table = rows.new_zeros({0, 2, parts}, format.range_type),
               .bits = format.bits};
  }

  [[nodiscard]] std::shared_ptr<const kernels::CodedRows> coded() const override {
    kernels::CodedRows rows{codes_, ranges_, format_.rotation, exact_};
    const std::span<int32_t> id = ids();
    for (int64_t slot = 0; slot < std::ssize(id); ++slot) {
      if (id[slot] < kEmpty) rows.exact_slots.emplace_back(slot, exact_row(id[slot]));
    }
    return std::make_shared<kernels::CodedRows>(std::move(rows));
  }

  void write(const Tensor& rows, kernels::Indices from, const kernels::Targets& slots,
             kernels::RowMoves& /*moves*/) override {
    int64_t row = exact_.size(0);
    for (const int64_t slot : slots.on_host()) ids()[slot] = exact_id(row++);
    exact_ = at::cat({exact_, rows.index_select(0, to_tensor(from, rows.device()))});
  }

  void move(kernels::Indices from, const kernels::Targets& to, kernels::RowMoves& moves) override {
    moves.add(codes_, from, codes_, to);
    kernels::copy_rows(ranges_.ids, from, ranges_.ids, to.on_host());
  }

  [[nodiscard]] std::unique_ptr<RowStore> rearranged(kernels::Indices from, kernels::Indices to,
                                                     int64_t slots) const override {
    auto store = std::make_unique<QuantizedStore>(*this);
    store->codes_ = rearrange(codes_, from, to, slots);
    store->ranges_.ids = at::full({slots}, kEmpty, at::kInt);
    kernels::copy_rows(ranges_.ids, from, store->ranges_.ids, to);
    return store;
  }

  void settle(std::span<const kernels::HeadSpan> heads) override {
    std::vector<int64_t> slots;
    std::vector<int64_t> groups;
    for (const kernels::HeadSpan& head : heads) {
      const std::vector<int64_t> due = due_slots(head);
      const bool by_channel = format_.sharing == Sharing::kChannel;
      const bool continues = format_.sharing != Sharing::kSlot && !groups.empty();
      const int64_t first_group = continues ? groups.back() + 1 : 0;
      for (int64_t i = 0; i < std::ssize(due); ++i) {
        slots.push_back(due[i]);
        groups.push_back(first_group + (by_channel ? i / format_.group_size : i));
      }
    }
    if (!slots.empty()) quantize(slots, groups);
    drop_unused(heads);
  }

  [[nodiscard]] int64_t bytes() const override {
    return allocated_bytes(codes_) + allocated_bytes(ranges_.ids) + allocated_bytes(ranges_.table) +
           allocated_bytes(exact_);
  }

  [[nodiscard]] std::optional<TokenCoding> token_coding() const override {
    if (format_.sharing != Sharing::kSlot || format_.residual > 0) return std::nullopt;
    const int64_t range_bytes = 2 * ranges_.table.element_size();
    return TokenCoding{
        .format = fmt::format("slot {} {} {}", format_.bits, range_bytes, format_.rotation),
        .slot_bytes = row_bytes(codes_) + ranges_.ids.element_size(),
        .token_bytes = range_bytes,
        .waiting_bytes = row_bytes(exact_)};
  }

 private:
  [[nodiscard]] std::span<int32_t> ids() const {
    return {ranges_.ids.data_ptr<int32_t>(), static_cast<size_t>(ranges_.ids.numel())};
  }

  // The slots of a head that are exact and now old enough to be quantised, oldest first.
  [[nodiscard]] std::vector<int64_t> due_slots(kernels::HeadSpan head) const {
    std::vector<int64_t> slots;
    const std::span<int32_t> id = ids();
    for (int64_t slot = head.start; slot < head.start + head.length; ++slot) {
      if (id[slot] < kEmpty) slots.push_back(slot);
    }
    std::ranges::sort(slots, {}, [&](int64_t slot) { return exact_row(id[slot]); });
    int64_t count = std::max<int64_t>(0, std::ssize(slots) - format_.residual);
    if (format_.sharing == Sharing::kChannel) count -= count % format_.group_size;
    slots.resize(count);
    return slots;
  }

  // `groups` numbers each slot's group from 0. The slots of one group share a range.
  void quantize(const std::vector<int64_t>& slots, const std::vector<int64_t>& groups) {
    const std::span<int32_t> id = ids();
    std::vector<int64_t> rows;
    for (size_t i = 0; i < slots.size(); ++i) {
      rows.push_back(exact_row(id[slots[i]]));
      id[slots[i]] = static_cast<int32_t>(ranges_.table.size(0) + groups[i]);
    }
    const int64_t parts = ranges_.table.size(2);
    const Tensor group = to_tensor(groups, exact_.device());
    const Tensor due = exact_.index_select(0, to_tensor(rows, exact_.device())).to(at::kFloat);
    const Tensor values = kernels::hadamard(due, format_.rotation).unflatten(1, {parts, -1});
    const auto over_groups = [&](const Tensor& by_row, const char* reduction) {
      return by_row.new_zeros({std::ranges::max(groups) + 1, parts})
          .scatter_reduce(0, group.unsqueeze(1).expand_as(by_row), by_row, reduction, false);
    };
    const Tensor low = over_groups(values.amin(-1), "amin");
    const Tensor high = over_groups(values.amax(-1), "amax");
    const int64_t top_code = (int64_t{1} << format_.bits) - 1;
    const Tensor step = high.sub(low).clamp_min(1e-6).div(top_code);
    const Tensor ranges = at::stack({low, step}, 1).to(format_.range_type);

    // Codes are chosen against the range as it is stored, whose step may have become 0.
    const Tensor codes = kernels::quantize(values.flatten(1),
                                           {to_tensor(groups).to(at::kInt), ranges, format_.bits});
    kernels::copy_rows(codes, count_up(slots.size()), codes_, slots);
    ranges_.table = ranges_.table.size(0) == 0 ? ranges : at::cat({ranges_.table, ranges});
  }

  // Frees the ranges and exact rows that no entry refers to.
  void drop_unused(std::span<const kernels::HeadSpan> heads) {
    const std::span<int32_t> id = ids();
    std::vector<int32_t> new_ids(id.size(), kEmpty);
    std::vector<int32_t> new_range(ranges_.table.size(0), kEmpty);
    std::vector<int64_t> ranges;
    std::vector<int64_t> exact_slots;
    for (const kernels::HeadSpan& head : heads) {
      for (int64_t slot = head.start; slot < head.start + head.length; ++slot) {
        if (id[slot] < kEmpty) {
          exact_slots.push_back(slot);
          continue;
        }
        if (new_range[id[slot]] == kEmpty) {
          new_range[id[slot]] = static_cast<int32_t>(ranges.size());
          ranges.push_back(id[slot]);
        }
        new_ids[slot] = new_range[id[slot]];
      }
    }
    std::ranges::sort(exact_slots, {}, [&](int64_t slot) { return exact_row(id[slot]); });
    std::vector<int64_t> rows;
    for (const int64_t slot : exact_slots) {
      new_ids[slot] = exact_id(std::ssize(rows));
      rows.push_back(exact_row(id[slot]));
    }
    std::ranges::copy(new_ids, id.begin());
    if (ranges != count_up(ranges_.table.size(0))) {
      ranges_.table = rearrange(ranges_.table, ranges, count_up(ranges.size()), std::ssize(ranges));
    }
    exact_ = rearrange(exact_, rows, count_up(rows.size()), std::ssize(rows));
  }

  Quantization format_;
  Tensor codes_;
  kernels::CodeRanges ranges_;
  Tensor exact_;  // the rows that are not quantised yet, each head's in order of arrival
};

}  // namespace

Coding quantized(const Quantization& format) {
  return [format](const Tensor& rows, std::span<const kernels::HeadSpan> /*heads*/) {
    return std::make_unique<QuantizedStore>(rows, format);
  };
}

}  // namespace kvbench::cache
