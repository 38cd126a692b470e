#include "engine/prefill/calibration.h"

#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include "engine/prefill/prefill.h"
#include "presses/learned/fits/fit.h"

namespace kvbench::engine {

std::vector<std::string> fitted_presses() {
  std::vector<std::string> names;
  for (const auto& entry : presses::fit_registry()) names.push_back(entry.first);
  return names;
}

std::string fit_artefact(const model::Model& model, const std::string& press,
                         std::span<const Tokens> texts, const std::filesystem::path& folder,
                         const std::function<void()>& on_text) {
  const c10::InferenceMode inference;
  const std::unique_ptr<presses::Fit> fit = presses::fit_registry().at(press)();
  for (const Tokens& text : texts) {
    std::vector<std::shared_ptr<const cache::RaggedCache>> full;  // for replays
    prefill_layers(
        model, text, std::ssize(text), {.wants_output = false},
        [&](presses::LayerView& layer, std::shared_ptr<const cache::RaggedCache> entries) {
          full.push_back(std::move(entries));
          fit->observe(layer);
        });
    on_text();
  }
  const char quote = folder.string().find('\'') == std::string::npos ? '\'' : '"';
  return fmt::format("{0}{1}{2}{1})", fit->save(folder, model.manifest()), quote, folder.string());
}

}  // namespace kvbench::engine
