#pragma once

#include <filesystem>
#include <string>

#include "model/source.h"

namespace kvbench::model {

// Runs the Python exporter on a folder or hub model, and waits. Throws as resolve_bundle does.
// `again` says that the model was downloaded before, so a refusal by the hub is a RunError too.
void run_exporter(const ModelSource& source, const std::filesystem::path& output, bool again);

// A hash of the exporter's code. Cached bundles are exported again when it changes.
std::string exporter_version();

// Has the exporter convert a learned press's weights to safetensors. `location` is a file, or a hub
// name or URL that holds the file `member`. If `output` ends in .pt, it converts TriAttention's
// statistics the other way. Throws as resolve_bundle does.
void convert_artefact(const std::string& location, const std::string& member,
                      const std::filesystem::path& output);

}  // namespace kvbench::model
