#include "kernels/row_moves.h"

#include "kernels/kernels.h"

namespace kvbench {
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

void RowMoves::add_zeros(const Tensor& target, const Targets& to) {
  if (to.rows.empty()) return;
  TORCH_CHECK(fits(to.rows, to.reach, target), "a row to write is out of range");
  TORCH_CHECK(tensors_.empty() || tensors_[0].device() == target.device(), "moves mix devices");
  tensors_.push_back(target);
  const int64_t* shift = nullptr;
  int64_t shift_step = 0;
  if (to.shifts.defined()) {
    shift_step = to.shifts.numel() == 1 ? 0 : 1;
    TORCH_CHECK(to.shifts.device() == target.device() && to.shifts.is_contiguous() &&
                    (shift_step == 0 || to.shifts.numel() == std::ssize(to.rows)),
                "shifts do not fit the rows");
    shift = tensors_.emplace_back(to.shifts).const_data_ptr<int64_t>();
  }
  const auto bytes = static_cast<int64_t>(target.nbytes()) / target.size(0);
  auto* const start = static_cast<char*>(target.data_ptr());
  for (const int64_t row : to.rows) {
    moves_.push_back({nullptr, start + row * bytes, shift, bytes});
    shift += shift_step;
  }
}

void RowMoves::add(const Tensor& source, Indices from, const Tensor& target, const Targets& to) {
  TORCH_CHECK(from.size() == to.rows.size() && source.dtype() == target.dtype() &&
                  source.device() == target.device() &&
                  source.sizes().slice(1) == target.sizes().slice(1),
              "cannot copy rows of ", source.sizes(), " into ", target.sizes());
  if (from.empty()) return;
  TORCH_CHECK(fits(from, 1, source), "a row to read is out of range");
  add_zeros(target, to);
  const auto* const start =
      static_cast<const char*>(tensors_.emplace_back(source).const_data_ptr());
  const std::span<RowMove> added = std::span(moves_).last(from.size());
  for (size_t i = 0; i < from.size(); ++i) added[i].source = start + from[i] * added[i].bytes;
}

void RowMoves::run() {
  if (!moves_.empty()) kernels_of(tensors_[0].device()).move_rows(moves_, tensors_[0].device());
  moves_.clear();
  tensors_.clear();
}

void copy_rows(const Tensor& source, Indices from, const Tensor& target, Indices to) {
  RowMoves moves;
  moves.add(source, from, target, {to});
  moves.run();
}

}  // namespace kvbench
