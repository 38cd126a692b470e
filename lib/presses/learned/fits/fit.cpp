#include "presses/learned/fits/fit.h"

#include <fmt/format.h>

#include "base/io/files.h"

namespace kvbench::presses {

std::map<std::string, std::unique_ptr<Fit> (*)()>& fit_registry() {
  static std::map<std::string, std::unique_ptr<Fit> (*)()> registry;
  return registry;
}

void RunningMoments::add(const Tensor& rows) {
  const Tensor wide = rows.to(at::kDouble);
  // The sums are kept on the CPU, since those of all layers together can outgrow a GPU.
  const Tensor sum = wide.sum(-2).cpu();
  const Tensor products = wide.mT().matmul(wide).cpu();
  sum_ = count_ == 0 ? sum : sum_.add_(sum);
  products_ = count_ == 0 ? products : products_.add_(products);
  count_ += rows.size(-2);
}

Tensor RunningMoments::centred_products() const {
  return products_.sub(sum_.unsqueeze(-1).mul(mean().unsqueeze(-2)));
}

void save_module(const std::filesystem::path& folder, const model::NamedTensors& tensors,
                 std::string_view members) {
  model::write_safetensors(folder / "model.safetensors", tensors);
  write_atomically(folder / "config.json", fmt::format("{{{}}}\n", members));
}

}  // namespace kvbench::presses
