#pragma once

#include <filesystem>
#include <string>

#include "model/source.h"

namespace kvbench::model {

// Runs the Python exporter on a folder or hub model, and waits. Throws as resolve_bundle does.
// With `again`, the hub has given the model before, so its refusal is a RunError too.
void run_exporter(const ModelSource& source, const std::filesystem::path& output, bool again);

// A hash of the exporter's code, so that a corrected exporter makes its bundles anew.
std::string exporter_version();

// Has it write what a learned press needs as safetensors. `location` is a file, or a hub name or
// an address, under which `member` lies. Throws in the same way.
void convert_artefact(const std::string& location, const std::string& member,
                      const std::filesystem::path& output);

}  // namespace kvbench::model
