#pragma once

#include <filesystem>
#include <string>

namespace kvbench::model {

class Bundle;

// A model as the user names it.
struct ModelSource {
  std::string name;        // a bundle, a Hugging Face folder or a hub name
  std::string revision{};  // a branch, tag or commit of a hub model; empty for its main branch
};

// The path of the model's bundle. A folder or hub model is exported into the cache on first use,
// with a line on standard error. Throws InputError if the model is at fault, RunError if the
// exporter cannot run, and Interrupted.
std::filesystem::path resolve_bundle(const ModelSource& source);

// Writes the model's bundle to `output`, whole or not at all. It replaces another kind of file
// only with `force`. Throws as resolve_bundle does.
Bundle export_bundle(const ModelSource& source, const std::filesystem::path& output,
                     bool force = false);

}  // namespace kvbench::model
