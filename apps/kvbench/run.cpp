// The commands that run a study, whole or in shards, and that join the shards.
#include <fmt/format.h>

#include <cstdlib>
#include <list>

#include "base/errors.h"
#include "base/io/child.h"
#include "base/json.h"
#include "results/folder/merge.h"
#include "results/folder/own_files.h"
#include "results/render/recommendation_output.h"
#include "results/render/table.h"
#include "run/plan/placement.h"
#include "run/sweep/runner.h"
#include "run/tools/estimate.h"
#include "study_options.h"

namespace kvbench::cli {
namespace {

namespace fs = std::filesystem;

int report_errors(int64_t errors) {
  if (errors == 0) return kDone;
  print_note(fmt::format("error: {} of the answers failed; the next run retries them", errors));
  return kRunFailed;
}

void print_study(const results::Study& study, bool json) {
  print_data(results::render_table(study, {.format = json ? "json" : "text"}));
  for (const std::string& warning : study.warnings) print_warning(warning);
  if (json) return;
  const std::string advice = results::recommendations_text(results::recommend_for_budgets(study));
  if (!advice.empty()) print_data('\n' + advice);
}

int merge_and_print(const std::vector<fs::path>& sources, const fs::path& output, bool fresh,
                    bool json) {
  const results::Merged merged = results::merge_shards(sources, output, fresh);
  for (const std::string& notice : merged.notices) print_note(notice);
  print_study(merged.study, json);
  int64_t errors = 0;
  for (const results::CellResults& cell : merged.study.cells) errors += cell.errors;
  if (merged.study.complete) return report_errors(errors);
  print_note("error: the study is not complete; run those shards, and merge again");
  return kCheckFailed;
}

struct Run {
  StudyOptions study;
  std::string shard;
  std::string devices;
  bool fresh = false;
  bool dry_run = false;
  bool json = false;

  void declare(Options& options) {
    study.declare(options);
    options.add("--shard", shard,
                "Runs only shard I of N, written I/N and counted from 0. auto takes both from "
                "Slurm or mpirun.");
    options.add("--devices", devices,
                "Runs one shard on each of these GPUs and merges the results. Give all, or a list "
                "such as 0,1.");
    options.add("--fresh", fresh, "Moves earlier results aside and starts again.");
    options.add("--dry-run", dry_run, "Only lists the cells, and estimates time and memory.");
    options.add("--json", json, "Prints the table, or the estimate, as JSON.");
  }

  [[nodiscard]] int run() const {
    run::Config config = study.load();
    if (!devices.empty()) return run_on_devices(config);
    run::RunOptions options{.fresh = fresh, .note = print_note};
    if (!shard.empty()) options.shard = run::take_shard(shard, config);
    if (dry_run) {
      const run::RunEstimate estimate = run::estimate_run(std::move(config), options);
      print_data(json ? dump_json(run::to_json(estimate)) + '\n' : to_text(estimate));
      for (const std::string& warning : estimate.warnings) print_warning(warning);
      return kDone;
    }
    const run::RunResult result = run::run_study(std::move(config), options);
    // A shard prints no table, since its scores could be mistaken for those of the whole study.
    if (options.shard) {
      print_note(fmt::format("{} has ended; kvbench merge joins the shards", result.study.name));
    } else {
      print_study(result.study, json);
    }
    return report_errors(result.errors);
  }

  [[nodiscard]] std::vector<std::string> command_for(results::Shard part, const std::string& device,
                                                     const std::string& output) const {
    std::vector<std::string> words{fs::read_symlink("/proc/self/exe"), "run",
                                   "--config=" + study.config.file, "--output=" + output,
                                   fmt::format("--shard={}/{}", part.index, part.count)};
    for (const std::string& setting : study.config.settings) words.push_back("--set=" + setting);
    words.push_back("--set=device=" + device);
    if (fresh) words.emplace_back("--fresh");
    return words;
  }

  [[nodiscard]] int run_on_devices(const run::Config& config) const {
    if (!shard.empty() || dry_run) {
      throw InputError("--devices makes its own shards, and takes neither --shard nor --dry-run");
    }
    const std::vector<std::string> names = run::parse_devices(devices);
    if (!fresh) results::check_results_folder(config.output);
    setenv("TERM", "dumb", /*overwrite=*/1);  // their progress bars would overwrite each other
    std::list<Child> children;
    std::vector<fs::path> folders;
    for (results::Shard part{0, std::ssize(names)}; part.index < part.count; ++part.index) {
      children.emplace_back(command_for(part, names[part.index], config.output));
      folders.push_back(fs::path(config.output) / part.name());
    }
    int status = kDone;
    auto folder = folders.begin();
    for (Child& child : children) {
      const ProgramResult result = child.finish();
      if (result.signal != 0) {
        print_note(
            fmt::format("error: {} was ended by signal {}", folder->string(), result.signal));
      }
      status = std::max(status, result.signal != 0 ? int{kRunFailed} : result.status);
      ++folder;
    }
    if (status == kInterrupted) throw Interrupted();
    if (status == kBadInput) return status;
    std::erase_if(folders,
                  [](const fs::path& part) { return !fs::exists(part / results::kResultsFile); });
    if (folders.empty()) return status;
    return std::max(status, merge_and_print(folders, config.output, fresh, json));
  }
};

struct Merge {
  std::vector<std::string> folders;
  std::string output;
  bool fresh = false;
  bool json = false;

  void declare(Options& options) {
    options.add("DIR", folders, "Shards, or folders that hold them.");
    options.require();
    options.add("--output", output,
                "The results folder. If there is only one DIR, the default is that folder.");
    options.add("--fresh", fresh, "Moves its earlier results aside first.");
    options.add("--json", json, "Prints the table as JSON.");
  }

  [[nodiscard]] int run() const {
    if (output.empty() && folders.size() > 1) throw InputError("several DIR need an --output");
    return merge_and_print({folders.begin(), folders.end()}, output.empty() ? folders[0] : output,
                           fresh, json);
  }
};

const RegisterCommand<Run> kRun{"run", "Runs or resumes a study, and prints its table.",
                                "kvbench run --config ruler.json --set tasks.0.samples=2"};
const RegisterCommand<Merge> kMerge{"merge", "Joins the shards of a study, and prints its table.",
                                    "kvbench merge results/ruler"};

}  // namespace
}  // namespace kvbench::cli
