#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "model/safetensors.h"
#include "presses/core/layer_view.h"

namespace kvbench::presses {

// Learns a press's artefact from the prefills of some texts.
class Fit {
 public:
  virtual ~Fit() = default;

  // Call with every layer of each text in turn. The earlier layers' caches are still alive.
  virtual void observe(LayerView& layer) = 0;
  // Writes the published layout, which the press's source reads too. Returns the start of the call
  // that uses it, up to the folder.
  [[nodiscard]] virtual std::string save(const std::filesystem::path& folder,
                                         const model::Manifest& model) const = 0;
};

// All fits, by the name of their press.
std::map<std::string, std::unique_ptr<Fit> (*)()>& fit_registry();

template <typename T>
struct RegisterFit {
  explicit RegisterFit(const std::string& press) {
    fit_registry()[press] = []() -> std::unique_ptr<Fit> { return std::make_unique<T>(); };
  }
};

// The mean and covariance of rows that arrive in batches, in float64.
class RunningMoments {
 public:
  // [..., rows, width]
  void add(const Tensor& rows);

  [[nodiscard]] int64_t count() const { return count_; }
  // [..., width]
  [[nodiscard]] Tensor mean() const { return sum_.div(count_); }
  // [..., width, width]: the sums of the rows' outer products, as they are and about their mean.
  [[nodiscard]] const Tensor& products() const { return products_; }
  [[nodiscard]] Tensor centred_products() const;

 private:
  int64_t count_ = 0;
  Tensor sum_;
  Tensor products_;
};

// Writes model.safetensors, and a config.json with these members.
void save_module(const std::filesystem::path& folder, const model::NamedTensors& tensors,
                 std::string_view members);

}  // namespace kvbench::presses
