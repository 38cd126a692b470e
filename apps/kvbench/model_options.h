#pragma once

#include "command.h"
#include "model/source.h"

namespace kvbench {

// `name` is the flag or the positional argument that names the model.
inline void declare_model(Options& options, std::string_view name, ModelSource& model) {
  options.add(name, model.name, "A hub name, a Hugging Face folder or a bundle.");
  options.require();
  options.add("--revision", model.revision, "A branch, tag or commit of a hub model.");
}

}  // namespace kvbench
