#pragma once

#include <string>
#include <vector>

#include "results/folder/shard.h"
#include "run/config/config.h"

// Which part of a study a process runs, and on which device.
namespace kvbench::run {

// Reads "I/N", or for "auto" the variables of Slurm or MPI. With "auto", a config that names no
// particular GPU gets the one of the process's rank on its node. Throws InputError.
results::Shard take_shard(const std::string& text, Config& config);

// Reads "all", or devices with commas between them. Throws InputError if one is absent.
std::vector<std::string> parse_devices(const std::string& text);

}  // namespace kvbench::run
