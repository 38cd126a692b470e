#pragma once

#include <filesystem>
#include <string>

#include "run/plan/workload.h"

// Keeps a large study's digests in its results folder, so that a resumed run can check the stored
// records without making and tokenizing their samples again.
namespace kvbench::run {

// Hashes all that the digests depend on. The workload's groups, description and data must be set.
std::string digest_cache_key(const Plan& plan, const Workload& workload);

// Returns false, and changes nothing, if the cache is absent, is damaged or has another key.
bool read_cached_digests(const std::filesystem::path& folder, Workload& workload);

// Does nothing if the digests came from the cache, or are quickly made.
void cache_digests(const Workload& workload, const std::filesystem::path& folder);

}  // namespace kvbench::run
