#include "cache/codec_store.h"

#include <fmt/format.h>

#include <map>

namespace kvbench::cache {
namespace {

class CodecStore final : public PackedStore {
 public:
  CodecStore(const Tensor& rows, const kernels::Codec& codec, int64_t rotation)
      : codec_(codec), rotation_(rotation), codes_(encode(rows)), exact_(without_rows(rows)) {}

  [[nodiscard]] std::shared_ptr<const kernels::CodedRows> coded() const override {
    return std::make_shared<kernels::CodedRows>(kernels::CodedRows{
        codes_, codec_, rotation_, exact_, {exact_slots_.begin(), exact_slots_.end()}});
  }

  void write(const Tensor& rows, kernels::Indices from, const kernels::Targets& slots,
             kernels::RowMoves& /*moves*/) override {
    const Tensor added = rearrange(rows, from, count_up(from.size()), std::ssize(from));
    int64_t row = exact_.size(0);
    exact_ = row == 0 ? added : at::cat({exact_, added});
    for (const int64_t slot : slots.on_host()) exact_slots_[slot] = row++;
  }

  void move(kernels::Indices from, const kernels::Targets& to, kernels::RowMoves& moves) override {
    moves.add(codes_, from, codes_, to);
    if (exact_slots_.empty()) return;
    const std::vector<int64_t> targets = to.on_host();
    for (size_t i = 0; i < from.size(); ++i) {
      auto moved = exact_slots_.extract(from[i]);
      exact_slots_.erase(targets[i]);
      if (moved) exact_slots_[targets[i]] = moved.mapped();
    }
  }

  [[nodiscard]] std::unique_ptr<RowStore> rearranged(kernels::Indices from, kernels::Indices to,
                                                     int64_t slots) const override {
    auto store = std::make_unique<CodecStore>(*this);
    store->codes_ = rearrange(codes_, from, to, slots);
    store->exact_slots_.clear();
    for (size_t i = 0; i < from.size(); ++i) {
      const auto exact = exact_slots_.find(from[i]);
      if (exact != exact_slots_.end()) store->exact_slots_[to[i]] = exact->second;
    }
    return store;
  }

  void settle(std::span<const kernels::HeadSpan> /*heads*/) override {
    if (exact_.size(0) == 0) return;
    std::vector<int64_t> from;
    std::vector<int64_t> to;
    for (const auto& [slot, row] : std::exchange(exact_slots_, {})) {
      from.push_back(row);
      to.push_back(slot);
    }
    kernels::copy_rows(encode(exact_), from, codes_, to);
    exact_ = without_rows(exact_);
  }

  [[nodiscard]] int64_t bytes() const override {
    return allocated_bytes(codes_) + allocated_bytes(exact_);
  }
  [[nodiscard]] double read_bytes_per_row(int64_t /*slots*/) const override {
    return static_cast<double>(codec_.row_bytes());
  }
  [[nodiscard]] std::optional<TokenCoding> token_coding() const override {
    return TokenCoding{.format = fmt::format("codec {} {} {}", static_cast<int>(codec_.format),
                                             codec_.bits, rotation_),
                       .slot_bytes = codec_.row_bytes(),
                       .waiting_bytes = row_bytes(exact_)};
  }

 private:
  [[nodiscard]] Tensor encode(const Tensor& rows) const {
    return kernels::encode(kernels::hadamard(rows.to(at::kFloat), rotation_), codec_);
  }

  kernels::Codec codec_;
  int64_t rotation_;
  Tensor codes_;
  Tensor exact_;                            // the rows of the present pass
  std::map<int64_t, int64_t> exact_slots_;  // the row of exact_ for each of their slots
};

}  // namespace

Coding encoded(const kernels::Codec& codec, int64_t rotation) {
  return [codec, rotation](const Tensor& rows, std::span<const kernels::HeadSpan> /*heads*/) {
    return std::make_unique<CodecStore>(rows, codec, rotation);
  };
}

}  // namespace kvbench::cache
