// The commands that read a config without running its study.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/io/files.h"
#include "base/io/output.h"
#include "base/json.h"
#include "results/render/speed_table.h"
#include "run/plan/plan.h"
#include "run/tools/bench.h"
#include "study_options.h"
#include "tasks/rows.h"

namespace kvbench::cli {
namespace {

struct BenchCommand {
  StudyOptions study;
  run::BenchOptions bench{.note = print_note};
  bool json = false;

  void declare(Options& options) {
    constexpr int64_t kMostRounds = 1000;
    study.declare(options);
    options.add("--cell", bench.cells, "Times only this cell, such as knorm@0.5. May be repeated.");
    options.add("--warm-up", bench.warm_up, between(0, kMostRounds),
                "How many runs of each cell are not timed.");
    options.add("--repeats", bench.repeats, between(1, kMostRounds),
                "How many runs of each cell are timed.");
    options.add("--json", json, "Prints bench.json in place of the table.");
  }

  [[nodiscard]] int run() const {
    const run::Bench done = run::run_bench(study.load(), bench);
    print_data(json ? done.text : results::to_text(results::speed_sheet(done.speeds)));
    int status = kDone;
    for (const results::Speed& speed : done.speeds) {
      if (speed.error.empty()) continue;
      print_note(
          fmt::format("error: {} on {}: {}", speed.cell.cell_id, speed.sample_id, speed.error));
      status = kRunFailed;
    }
    return status;
  }
};

// A wrong Tab completion must not overwrite the study's inputs or results.
void check_not_an_input(const run::Config& study, const std::filesystem::path& output) {
  std::vector<std::string> inputs{study.file, study.model.name};
  for (const tasks::ConfiguredTask& task : study.tasks) {
    for (const char* key : {"path", "source"}) {
      const Json path = task.resolved().value(key, Json());
      if (path.is_string()) inputs.push_back(path.get<std::string>());
    }
  }
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (!std::filesystem::equivalent(input, output, absent)) continue;
    throw InputError("{}: the config reads this file; choose another --output", output.string());
  }
  if (output.filename() == results::kPredictionsFile ||
      output.filename() == results::kResultsFile || output.filename() == results::kBenchFile) {
    throw InputError("{}: this name is kept for a run's results; choose another", output.string());
  }
}

// Whether each line is a row just as `dataset` writes it, with all the columns that it always has.
bool is_dataset_output(const std::filesystem::path& path) {
  constexpr std::array kColumns{"context",  "question",  "answer_prefix",  "answer", "task",
                                "evidence", "sample_id", "max_new_tokens", "stop",   "ignore_eos"};
  constexpr std::array kDialogueColumns{"context", "task", "sample_id", "context_length", "turns"};
  std::ifstream file(path, std::ios::binary);
  if (file.peek() != '{') return false;
  for (std::string line; std::getline(file, line);) {
    check_interrupt();
    const Json row = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    const auto has = [&](const char* column) { return row.contains(column); };
    const bool has_all =
        std::ranges::all_of(kColumns, has) || std::ranges::all_of(kDialogueColumns, has);
    if (!has_all || dump_json(row) != line) return false;
  }
  return true;
}

struct Dataset {
  ConfigOptions config;
  std::string output;
  bool force = false;

  void declare(Options& options) {
    config.declare(options);
    options.add("--output", output, "The file to write.");
    options.require();
    options.add("--force", force, "Replaces a file that this command did not write.");
  }

  [[nodiscard]] int run() const {
    const run::Config study = run::load_config(config.file, config.settings);
    check_not_an_input(study, output);
    if (!force) check_replaceable(output, {"a file of samples", is_dataset_output});
    const model::Bundle bundle(model::resolve_bundle(study.model));
    AtomicFile file(output);
    for (size_t task = 0; task < study.tasks.size(); ++task) {
      const std::unique_ptr<tasks::Samples> samples = run::make_samples(study, task, bundle);
      for (int64_t index = 0; index < samples->size(); ++index) {
        check_interrupt();
        file.write(dump_json(tasks::sample_to_row(samples->at(index))) + '\n');
      }
    }
    file.commit();
    return kDone;
  }
};

struct Schema {
  static void declare(Options& /*options*/) {}

  static int run() {
    print_data(dump_json(run::config_schema(), 2) + '\n');
    return kDone;
  }
};

const RegisterCommand<BenchCommand> kBench{
    "bench", "Times each cell of a study alone, and measures its memory.",
    "kvbench bench --config ruler.json --cell snapkv@0.5"};
const RegisterCommand<Dataset> kDataset{"dataset", "Writes a config's samples as JSONL.",
                                        "kvbench dataset --config ruler.json --output ruler.jsonl"};
const RegisterCommand<Schema> kSchema{"schema", "Prints the JSON Schema of configs.",
                                      "kvbench schema > config.schema.json"};

}  // namespace
}  // namespace kvbench::cli
