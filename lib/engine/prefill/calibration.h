#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/tokens.h"

namespace kvbench::model {
class Model;
}

namespace kvbench::engine {

// The learned presses whose artefacts can be fitted here.
std::vector<std::string> fitted_presses();

// Fits that press's artefact on the texts, and writes it into `folder`. `on_text` is called after
// each text. Returns a call of the press that uses the artefact.
std::string fit_artefact(const model::Model& model, const std::string& press,
                         std::span<const Tokens> texts, const std::filesystem::path& folder,
                         const std::function<void()>& on_text);

}  // namespace kvbench::engine
