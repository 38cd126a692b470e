#include <stdexcept>

#include "base/errors.h"
#include "base/io/files.h"
#include "kvbench/kvbench.h"
#include "presses/user/script_guard.h"
#include "run/build_id.h"
#include "run/config/config_file.h"
#include "run/sweep/runner.h"

namespace kvbench {

std::string api::version() { return run::build_id(); }

std::string api::run_study(const StudyRequest& request) {
  run::RunOptions options{.fresh = request.fresh, .note = request.note};
  if (!options.note) options.note = [](std::string_view) {};
  try {
    run::Config config = run::load_config(request.config, request.settings);
    if (!request.output.empty()) config.output = request.output;
    const std::filesystem::path results = options.folder(config) / results::kResultsFile;
    run::run_study(std::move(config), options);
    presses::finish_scripts(/*is_exit=*/false);
    return read_text(results);
  } catch (const InputError& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace kvbench
