#pragma once

#include <string>
#include <vector>

#include "command.h"
#include "run/config/config_file.h"

namespace kvbench::cli {

struct ConfigOptions {
  std::string file;
  std::vector<std::string> settings;

  void declare(Options& options) {
    options.add("--config", file, "A config in the working folder, or a bundled one.");
    options.require();
    options.add("--set", settings, "Overrides a key: key.path=value. May be repeated.");
  }
};

// A config and the folder for its results.
struct StudyOptions {
  ConfigOptions config;
  std::string output;

  void declare(Options& options) {
    config.declare(options);
    options.add("--output", output, "The results folder, in place of the config's.");
  }

  [[nodiscard]] run::Config load() const {
    run::Config study = run::load_config(config.file, config.settings);
    if (!output.empty()) study.output = output;
    return study;
  }
};

}  // namespace kvbench::cli
