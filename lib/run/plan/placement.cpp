#include "run/plan/placement.h"

#include <array>
#include <cstdlib>
#include <ranges>
#include <span>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/scan.h"
#include "base/utf8.h"

namespace kvbench::run {
namespace {

struct RankVariables {
  const char* rank;
  const char* size;
  const char* local_rank;
};

// The innermost launcher comes first, since torchrun or mpirun may itself be one task of Slurm.
// SLURM_NTASKS is not used, because a batch script has it without being one of those tasks.
constexpr std::array<RankVariables, 4> kLaunchers{{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},  // torchrun
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},  // MPICH and Intel MPI
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
}};

std::optional<int64_t> variable(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return std::nullopt;
  if (const std::optional<int64_t> number = parse_count(text)) return number;
  throw InputError("--shard auto: {} is \"{}\", which is no number", name, text);
}

std::optional<results::Shard> place_in_array() {
  const std::optional<int64_t> id = variable("SLURM_ARRAY_TASK_ID");
  const std::optional<int64_t> count = variable("SLURM_ARRAY_TASK_COUNT");
  if (!id || !count) return std::nullopt;
  const int64_t first = variable("SLURM_ARRAY_TASK_MIN").value_or(0);
  const int64_t step = std::max<int64_t>(1, variable("SLURM_ARRAY_TASK_STEP").value_or(1));
  const int64_t last = first + (std::min(*count, results::Shard::kMostShards) - 1) * step;
  if (*count <= results::Shard::kMostShards &&
      variable("SLURM_ARRAY_TASK_MAX").value_or(last) != last) {
    throw InputError(
        "--shard auto: the array's indices are not evenly spaced, so a job cannot know its place; "
        "submit a range, in which finished shards end at once, or pass --shard I/N");
  }
  return results::Shard{(*id - first) / step, *count};
}

results::Shard take_from_launcher(Config& config) {
  std::optional<results::Shard> shard = place_in_array();
  // Some clusters set RANK and WORLD_SIZE for a whole node. Only torchrun adds LOCAL_RANK.
  for (const RankVariables& names : std::span(kLaunchers).subspan(variable("LOCAL_RANK") ? 0 : 1)) {
    const std::optional<int64_t> rank = variable(names.rank);
    const std::optional<int64_t> size = variable(names.size);
    if (!rank || !size) continue;
    const results::Shard job = shard.value_or(results::Shard{});
    const results::Shard task{*rank, *size};
    if (!job.is_valid() || !task.is_valid()) return job.is_valid() ? task : job;
    shard = {job.index * task.count + task.index, job.count * task.count};
    std::string& device = config.machine.device;
    if (const int64_t gpus = model::gpu_count();
        gpus > 0 && (device == "auto" || device == "cuda")) {
      // Under Slurm's PMI-2 the rank is PMI's, but the local rank is Slurm's.
      std::optional<int64_t> local_rank = variable(names.local_rank);
      if (!local_rank) local_rank = variable("SLURM_LOCALID");
      device = fmt::format("cuda:{}", local_rank.value_or(*rank) % gpus);
    }
    break;
  }
  if (shard) return *shard;
  throw InputError(
      "--shard auto: this is no job of a Slurm array and no task of srun, mpirun or torchrun; "
      "pass I/N");
}

results::Shard parse_shard(std::string_view text) {
  const size_t slash = text.find('/');
  const std::optional<int64_t> index = parse_count(text.substr(0, slash));
  const std::optional<int64_t> count = parse_count(text.substr(slash + 1));
  if (slash != std::string::npos && index && count) return {*index, *count};
  throw InputError("--shard must be auto or I/N, such as 0/4, got \"{}\"", text);
}

}  // namespace

results::Shard take_shard(const std::string& text, Config& config) {
  const results::Shard shard = text == "auto" ? take_from_launcher(config) : parse_shard(text);
  if (shard.is_valid()) return shard;
  throw InputError("--shard: there is no shard {}/{}; they count from 0, and {} is the most",
                   shard.index, shard.count, results::Shard::kMostShards);
}

std::vector<std::string> parse_devices(const std::string& text) {
  std::vector<std::string> devices;
  if (text == "all") {
    for (int64_t gpu = 0; gpu < model::gpu_count(); ++gpu)
      devices.push_back(fmt::format("cuda:{}", gpu));
    return devices.empty() ? std::vector<std::string>{"cpu"} : devices;
  }
  for (const auto part : std::views::split(text, ',')) {
    std::string name(trim(std::string_view(part.begin(), part.end())));
    if (parse_count(name)) name.insert(0, "cuda:");
    at_place("--devices",
             [&] { devices.push_back(model::resolve_options({.device = name}).device); });
  }
  if (devices.empty()) throw InputError("--devices must be all, or a list such as 0,1");
  return devices;
}

}  // namespace kvbench::run
