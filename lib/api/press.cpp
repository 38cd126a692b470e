#include "kvbench/press.h"

#include <stdexcept>

#include "base/errors.h"
#include "base/suggest.h"
#include "presses/registry/registry.h"
#include "presses/user/user_scores.h"
#include "results/record/record.h"

namespace kvbench {
namespace {

using Parameters = std::map<std::string, double>;

class LayerInputs final : public api::ScoreInputs {
 public:
  LayerInputs(presses::LayerView& layer, const Choices& inputs, const Parameters& parameters,
              uint64_t seed)
      : layer_(&layer), inputs_(&inputs), parameters_(&parameters), seed_(seed) {}

  [[nodiscard]] Tensor tensor(const std::string& name) const override {
    if (std::ranges::count(*inputs_, name) == 0) throw RunError("{} is not among its inputs", name);
    return presses::tensor_input(name, *layer_).clone();
  }
  [[nodiscard]] double parameter(const std::string& name) const override {
    if (!parameters_->contains(name)) throw RunError("{} is not among its parameters", name);
    return parameters_->at(name);
  }
  [[nodiscard]] int64_t layer() const override { return layer_->place().index; }
  [[nodiscard]] int64_t layers() const override { return layer_->place().layers; }
  [[nodiscard]] uint64_t seed() const override { return seed_; }

 private:
  presses::LayerView* layer_;
  const Choices* inputs_;
  const Parameters* parameters_;
  uint64_t seed_;
};

class LinkedPress : public presses::Scorer {
 public:
  explicit LinkedPress(api::ScorePress declared) : declared_(std::move(declared)) {}

  void declare(presses::PressParams& params) override {
    for (auto& [name, value] : declared_.parameters) {
      params.add(name, value, Range{}, "It is a parameter of the press.");
    }
  }

  [[nodiscard]] presses::Inputs reads() const override {
    return {.queries = std::ranges::any_of(declared_.inputs, presses::needs_queries),
            .hidden = std::ranges::count(declared_.inputs, "hidden") > 0};
  }

  presses::Scores score(presses::LayerView& layer,
                        presses::WatchedBudget /*budget*/) const override {
    const LayerInputs inputs(layer, declared_.inputs, declared_.parameters,
                             layer.random(*this).next());
    try {
      return presses::to_scores(declared_.score(inputs), layer);
    } catch (const Interrupted&) {
      throw;
    } catch (const c10::Error&) {
      throw;  // the engine tells a lack of memory from the press's own faults
    } catch (const std::exception& error) {
      throw RunError("{}: {}", declared_.name, error.what());
    }
  }

 private:
  api::ScorePress declared_;
};

// Empty if it has none.
std::string fault_of(const api::ScorePress& press) {
  if (!presses::is_plain_word(press.name))
    return "the name must be one word that starts with a letter";
  if (presses::press_registry().contains(press.name) || press.name == results::kNoContextPress) {
    return "the name is taken";
  }
  if (!press.score) return "it has no score function";
  const Choices known = presses::tensor_input_names();
  for (const std::string& input : press.inputs) {
    if (std::ranges::count(known, input) == 0) return unknown_name("input", input, known);
  }
  for (const auto& [name, value] : press.parameters) {
    if (!presses::is_plain_word(name) || presses::is_reserved_key(name))
      return "no parameter can be called " + name;
    if (!std::isfinite(value)) return fmt::format("the default of {} must be finite", name);
  }
  return "";
}

}  // namespace

void api::register_press(ScorePress press) {
  if (const std::string fault = fault_of(press); !fault.empty()) {
    throw std::invalid_argument(fmt::format("press {:?}: {}", press.name, fault));
  }
  presses::PressInfo info{.name = press.name, .summary = press.summary, .revision = press.revision};
  info.create = [press = std::move(press)] { return std::make_unique<LinkedPress>(press); };
  const std::string name = info.name;
  presses::press_registry().emplace(name, std::move(info));
}

}  // namespace kvbench
