#pragma once

#include <string>

#include "presses/registry/catalog.h"

namespace kvbench::model {
class Model;
}

// `presses --check NAME --same-as PRESS`: whether a port keeps what another press keeps.
namespace kvbench::run {

// Throws InputError if only one of the two takes a budget.
void check_comparable(const presses::ConfiguredPress& port, const presses::ConfiguredPress& other);

// Runs both on the context and budgets of check_conformance, and describes the first difference in
// their kept sets. The text is empty if there is none. Throws InputError if one does not fit the
// model.
std::string first_difference(const model::Model& model, const presses::ConfiguredPress& port,
                             const presses::ConfiguredPress& other);

}  // namespace kvbench::run
