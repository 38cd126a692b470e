#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/errors.h"
#include "model/manifest.h"
#include "presses/core/budget.h"
#include "presses/core/parts.h"
#include "presses/core/press_file.h"

namespace kvbench::presses {

class PressParams;

// A compression method with its parameters. It holds no budget and no state, so one object serves
// every cell and sample. If it cannot handle a sample it throws RunError, which fails that cell.
class Press : public std::enable_shared_from_this<Press> {
 public:
  virtual ~Press() = default;

  virtual void declare(PressParams& /*params*/) {}
  // Gives parameters that mean the same one spelling, so that the press has one canonical call.
  virtual void normalize() {}
  // Throws InputError if the parameters do not fit each other.
  virtual void validate() const {}
  // Throws InputError if they do not fit the model or the budget. By default it asks inner presses.
  virtual void check(const model::Manifest& model, const Budget& budget) const;
  // Adds the press's own parts to those that it has inherited.
  virtual void describe(Parts& /*parts*/) const {}
  // Whether a wrapper keeps the meaning of an inner press that has a reader. If not, it is refused.
  [[nodiscard]] virtual bool accepts_readers() const { return false; }
  // What to tell the user about these parameters, once before the run.
  [[nodiscard]] virtual std::string warning() const { return ""; }

  [[nodiscard]] virtual Selection select(LayerView& layer, const Budget& budget) const = 0;

  [[nodiscard]] Parts parts() const;
  // The canonical call.
  [[nodiscard]] const std::string& spec() const { return spec_; }
  // See ConfiguredPress::params.
  [[nodiscard]] const std::string& params() const { return params_; }
  [[nodiscard]] std::string name() const { return spec_.substr(0, spec_.find('(')); }
  [[nodiscard]] const std::vector<const Press*>& inner_presses() const { return inner_; }
  [[nodiscard]] const std::vector<const PressFile*>& files() const { return files_; }

 private:
  friend class PressParams;

  std::string spec_;
  std::string params_;
  std::vector<const Press*> inner_;
  std::vector<const PressFile*> files_;
};

using PressPtr = std::shared_ptr<const Press>;

}  // namespace kvbench::presses
