#include "kernels/row_moves.h"

#include "kernels/kernels.h"

namespace kvbench::kernels {
namespace {

bool fits(Indices rows, int64_t reach, const Tensor& tensor) {
  const auto [least, most] = std::ranges::minmax(rows);
  return tensor.is_contiguous() && least >= 0 && most + reach <= tensor.size(0);
}

}  // namespace

std::vector<int64_t> Targets::on_host() const {
  if (!shifts.defined()) return {rows.begin(), rows.end()};
  return to_vector<int64_t>(to_tensor(rows).add(shifts.cpu()));
}

std::vector<RowMove> addresses_of(std::span<const RowCopy> copies) {
  size_t count = 0;
  for (const RowCopy& copy : copies) count += copy.to.size();
  std::vector<RowMove> moves(count);
  auto next = moves.begin();
  for (const auto& [source, from, target, to, shifts] : copies) {
    const auto bytes = static_cast<int64_t>(target.nbytes()) / target.size(0);
    const auto* read = static_cast<const char*>(source.defined() ? source.data_ptr() : nullptr);
    auto* const written = static_cast<char*>(target.data_ptr());
    const int64_t* shift = shifts.defined() ? shifts.const_data_ptr<int64_t>() : nullptr;
    const int64_t shift_step = shifts.defined() && shifts.numel() > 1 ? 1 : 0;
    for (size_t i = 0; i < to.size(); ++i, shift += shift_step) {
      *next++ = {read == nullptr ? nullptr : read + from[i] * bytes, written + to[i] * bytes, shift,
                 bytes};
    }
  }
  return moves;
}

void RowMoves::add_zeros(const Tensor& target, const Targets& to) {
  if (to.rows.empty()) return;
  TORCH_CHECK(fits(to.rows, to.reach, target), "a row to write is out of range");
  TORCH_CHECK(copies_.empty() || copies_[0].target.device() == target.device(),
              "moves mix devices");
  TORCH_CHECK(!to.shifts.defined() ||
                  (to.shifts.device() == target.device() && to.shifts.is_contiguous() &&
                   (to.shifts.numel() == 1 || to.shifts.numel() == std::ssize(to.rows))),
              "shifts do not fit the rows");
  copies_.push_back(
      {.target = target, .to = {to.rows.begin(), to.rows.end()}, .shifts = to.shifts});
}

void RowMoves::add(const Tensor& source, Indices from, const Tensor& target, const Targets& to) {
  TORCH_CHECK(from.size() == to.rows.size() && source.dtype() == target.dtype() &&
                  source.device() == target.device() &&
                  source.sizes().slice(1) == target.sizes().slice(1),
              "cannot copy rows of ", source.sizes(), " into ", target.sizes());
  if (from.empty()) return;
  TORCH_CHECK(fits(from, 1, source), "a row to read is out of range");
  add_zeros(target, to);
  copies_.back().source = source;
  copies_.back().from.assign(from.begin(), from.end());
}

void RowMoves::run() {
  if (!copies_.empty()) kernels_of(copies_[0].target.device()).move_rows(copies_);
  copies_.clear();
}

void copy_rows(const Tensor& source, Indices from, const Tensor& target, Indices to) {
  RowMoves moves;
  moves.add(source, from, target, {to});
  moves.run();
}

}  // namespace kvbench::kernels
