#include "cache/quantized_store.h"

#include <numeric>

namespace kvbench {
namespace {

using Sharing = Quantization::Sharing;

// A slot's id is the index of its range, or one of these.
constexpr int32_t kEmpty = -1;
constexpr int32_t exact_id(int64_t row) { return static_cast<int32_t>(-2 - row); }
constexpr int64_t exact_row(int32_t id) { return -2 - int64_t{id}; }

std::vector<int64_t> count_up(size_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

class QuantizedStore final : public RowStore {
 public:
  QuantizedStore(const Tensor& rows, const Quantization& format) : format_(format), exact_(rows) {
    const int64_t channels = rows.size(1);
    const int64_t parts = format.sharing == Sharing::kSlot      ? 1
                          : format.sharing == Sharing::kChannel ? channels
                                                                : channels / format.group_size;
    packed_ = {.codes = rows.new_zeros({rows.size(0), channels * format.bits / 8}, at::kByte),
               .range_ids = at::arange(exact_id(0), exact_id(rows.size(0)), -1, at::kInt),
               .ranges = rows.new_zeros({0, 2, parts}, format.range_type),
               .bits = format.bits};
  }

  [[nodiscard]] Tensor read() const override {
    Tensor rows = dequantize(packed_).to(exact_.scalar_type());
    std::vector<int64_t> from;
    std::vector<int64_t> to;
    const std::span<int32_t> id = ids();
    for (int64_t slot = 0; slot < std::ssize(id); ++slot) {
      if (id[slot] >= kEmpty) continue;
      from.push_back(exact_row(id[slot]));
      to.push_back(slot);
    }
    copy_rows(exact_, from, rows, to);
    return rows;
  }

  void write(const Tensor& rows, Indices from, Indices slots) override {
    int64_t row = exact_.size(0);
    for (const int64_t slot : slots) ids()[slot] = exact_id(row++);
    exact_ = at::cat({exact_, rows.index_select(0, to_tensor(from, rows.device()))});
  }

  void move(Indices from, Indices to) override {
    copy_rows(packed_.codes, from, packed_.codes, to);
    copy_rows(packed_.range_ids, from, packed_.range_ids, to);
  }

  [[nodiscard]] std::unique_ptr<RowStore> rearranged(Indices from, Indices to,
                                                     int64_t slots) const override {
    auto store = std::make_unique<QuantizedStore>(*this);
    store->packed_.codes = rearrange(packed_.codes, from, to, slots);
    store->packed_.range_ids = at::full({slots}, kEmpty, at::kInt);
    copy_rows(packed_.range_ids, from, store->packed_.range_ids, to);
    return store;
  }

  void settle(std::span<const HeadSpan> heads, const Tensor& positions) override {
    const std::vector<int32_t> position = to_vector<int32_t>(positions);
    std::vector<int64_t> slots;
    std::vector<int64_t> groups;
    for (const HeadSpan& head : heads) {
      const std::vector<int64_t> due = due_slots(head, position);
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
    return allocated_bytes(packed_.codes) + allocated_bytes(packed_.range_ids) +
           allocated_bytes(packed_.ranges) + allocated_bytes(exact_);
  }

 private:
  [[nodiscard]] std::span<int32_t> ids() const {
    return {packed_.range_ids.data_ptr<int32_t>(), static_cast<size_t>(packed_.range_ids.numel())};
  }

  // A head's exact slots that are old enough, oldest first.
  [[nodiscard]] std::vector<int64_t> due_slots(HeadSpan head,
                                               const std::vector<int32_t>& position) const {
    std::vector<int64_t> slots;
    const std::span<int32_t> id = ids();
    for (int64_t slot = head.start; slot < head.start + head.length; ++slot) {
      if (id[slot] < kEmpty) slots.push_back(slot);
    }
    std::ranges::sort(slots, {}, [&](int64_t slot) { return position[slot]; });
    int64_t count = std::max<int64_t>(0, std::ssize(slots) - format_.residual);
    if (format_.sharing == Sharing::kChannel) count -= count % format_.group_size;
    slots.resize(count);
    return slots;
  }

  // The slots of one group, numbered from 0, share a range.
  void quantize(const std::vector<int64_t>& slots, const std::vector<int64_t>& groups) {
    const std::span<int32_t> id = ids();
    std::vector<int64_t> rows;
    for (size_t i = 0; i < slots.size(); ++i) {
      rows.push_back(exact_row(id[slots[i]]));
      id[slots[i]] = static_cast<int32_t>(packed_.ranges.size(0) + groups[i]);
    }
    const int64_t parts = packed_.ranges.size(2);
    const Tensor group = to_tensor(groups, exact_.device());
    const Tensor values = exact_.index_select(0, to_tensor(rows, exact_.device()))
                              .to(at::kFloat)
                              .unflatten(1, {parts, -1});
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
    const Tensor stored = ranges.index_select(0, group).to(at::kFloat).unsqueeze(-1);
    const Tensor codes =
        values.sub(stored.select(1, 0)).div(stored.select(1, 1)).nan_to_num().round();
    copy_rows(pack_codes(codes.clamp(0, top_code).flatten(1), format_.bits), count_up(slots.size()),
              packed_.codes, slots);
    packed_.ranges = at::cat({packed_.ranges, ranges});
  }

  // Frees the ranges and exact rows that no entry refers to.
  void drop_unused(std::span<const HeadSpan> heads) {
    const std::span<int32_t> id = ids();
    std::vector<int32_t> new_ids(id.size(), kEmpty);
    std::vector<int32_t> new_range(packed_.ranges.size(0), kEmpty);
    std::vector<int64_t> ranges;
    std::vector<int64_t> rows;
    for (const HeadSpan& head : heads) {
      for (int64_t slot = head.start; slot < head.start + head.length; ++slot) {
        if (id[slot] < kEmpty) {
          new_ids[slot] = exact_id(std::ssize(rows));
          rows.push_back(exact_row(id[slot]));
          continue;
        }
        if (new_range[id[slot]] == kEmpty) {
          new_range[id[slot]] = static_cast<int32_t>(ranges.size());
          ranges.push_back(id[slot]);
        }
        new_ids[slot] = new_range[id[slot]];
      }
    }
    std::ranges::copy(new_ids, id.begin());
    packed_.ranges = rearrange(packed_.ranges, ranges, count_up(ranges.size()), std::ssize(ranges));
    exact_ = rearrange(exact_, rows, count_up(rows.size()), std::ssize(rows));
  }

  Quantization format_;
  PackedRows packed_;
  Tensor exact_;  // the rows that are not quantised yet
};

}  // namespace

std::unique_ptr<RowStore> make_quantized_store(const Tensor& rows, const Quantization& format) {
  return std::make_unique<QuantizedStore>(rows, format);
}

}  // namespace kvbench
