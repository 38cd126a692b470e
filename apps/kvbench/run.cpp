// The commands that read a config.
#include <fmt/format.h>

#include "base/errors.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "base/json.h"
#include "command.h"
#include "results/table.h"
#include "run/config_file.h"
#include "run/plan.h"
#include "run/runner.h"
#include "tasks/rows.h"

namespace kvbench {
namespace {

struct ConfigOptions {
  std::string file;
  std::vector<std::string> settings;

  void declare(Options& options) {
    options.add("--config", file, "A config in the working folder, or a bundled one.");
    options.require();
    options.add("--set", settings, "Overrides a key: key.path=value. May be repeated.");
  }
};

struct Run {
  ConfigOptions config;
  std::string output;
  bool fresh = false;

  void declare(Options& options) {
    config.declare(options);
    options.add("--output", output, "The results folder, in place of the config's.");
    options.add("--fresh", fresh, "Moves earlier results aside and starts again.");
  }

  [[nodiscard]] int run() const {
    Config study = load_config(config.file, config.settings);
    if (!output.empty()) study.output = output;
    const RunResult result = run_study(std::move(study), {.fresh = fresh, .note = print_note});
    print_data(render_table(result.study));
    for (const std::string& warning : result.study.warnings) print_warning(warning);
    if (result.errors == 0) return kDone;
    print_note(
        fmt::format("error: {} of the answers failed; the next run retries them", result.errors));
    return kRunFailed;
  }
};

// A slip of the shell's completion must not replace what the study is made from, or a record.
void check_not_an_input(const Config& study, const std::filesystem::path& output) {
  std::vector<std::string> inputs{study.file, study.model.name};
  for (const ConfiguredTask& task : study.tasks) {
    const Json path = task.resolved().value("path", Json());
    if (path.is_string()) inputs.push_back(path.get<std::string>());
  }
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (!std::filesystem::equivalent(input, output, absent)) continue;
    throw InputError("{}: the config reads this file; choose another --output", output.string());
  }
  if (output.filename() == kRecordFile || output.filename() == kResultsFile) {
    throw InputError("{}: this name is kept for a run's results; choose another", output.string());
  }
}

struct Dataset {
  ConfigOptions config;
  std::string output;

  void declare(Options& options) {
    config.declare(options);
    options.add("--output", output, "The file to write.");
    options.require();
  }

  [[nodiscard]] int run() const {
    const Config study = load_config(config.file, config.settings);
    check_not_an_input(study, output);
    const Bundle bundle(resolve_bundle(study.model));
    AtomicFile file(output);
    for (size_t task = 0; task < study.tasks.size(); ++task) {
      const std::unique_ptr<Samples> samples = make_samples(study, task, bundle);
      for (int64_t index = 0; index < samples->size(); ++index) {
        check_interrupt();
        file.write(dump_json(sample_to_row(samples->at(index))) + '\n');
      }
    }
    file.commit();
    return kDone;
  }
};

struct Schema {
  static void declare(Options& /*options*/) {}

  static int run() {
    print_data(dump_json(config_schema(), 2) + '\n');
    return kDone;
  }
};

const RegisterCommand<Run> kRun{"run", "Runs or resumes a study, and prints its table.",
                                "kvbench run --config ruler.json --set tasks.0.samples=2"};
const RegisterCommand<Dataset> kDataset{"dataset", "Writes a config's samples as JSONL.",
                                        "kvbench dataset --config ruler.json --output ruler.jsonl"};
const RegisterCommand<Schema> kSchema{"schema", "Prints the JSON Schema of configs.",
                                      "kvbench schema > config.schema.json"};

}  // namespace
}  // namespace kvbench
