#pragma once

#include <filesystem>

#include "model/source.h"

namespace kvbench {

// Runs the Python exporter on a folder or hub model, and waits. Throws as resolve_bundle does.
void run_exporter(const ModelSource& source, const std::filesystem::path& output);

}  // namespace kvbench
