#pragma once

#include <map>
#include <string>

#include <vector>
#include "engine/job.h"
#include "presses/registry/catalog.h"

namespace kvbench::model {
class Model;
}

namespace kvbench::run {

// How a press fared under the rules of presses/registry/rules.h.
struct Conformance {
  std::string error{};  // if a cell failed, which ends the check
  std::map<presses::Rule, std::string> breaches{};
  presses::Waivers waived{};

  // A rule that the press waives may be broken.
  [[nodiscard]] bool passed() const;
  // A line for each rule.
  [[nodiscard]] std::string text() const;
};

// Runs the press on a few hundred tokens at several budgets: shared and alone, in two orders, and
// on tiny contexts. Throws InputError if it does not fit the model.
Conformance check_conformance(const model::Model& model, const presses::ConfiguredPress& press);

struct CheckedCell {
  presses::Budget budget;
  engine::Outcome outcome;  // with its kept sets
};

// Runs the press once at each of those budgets, and throws as check_conformance does.
std::vector<CheckedCell> run_checked_cells(const model::Model& model,
                                           const presses::ConfiguredPress& press);

}  // namespace kvbench::run
