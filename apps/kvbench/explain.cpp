#include "run/tools/explain.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "base/errors.h"
#include "base/json.h"
#include "command.h"
#include "text/chat.h"

namespace kvbench::cli {
namespace {

struct Explain {
  std::string folder;
  run::ExplainOptions args;
  std::vector<std::string> trusted;
  bool json = false;

  void declare(Options& options) {
    options.add("DIR", folder, "A results folder.");
    options.require();
    options.add("--sample", args.sample, "A sample_id of its predictions.jsonl.");
    options.require();
    options.add("--cell", args.cell, "A cell_id.");
    options.require();
    options.add("--turn", args.turn, at_least(0), "The turn of a dialogue, counted from 0.");
    options.add("--task", args.task, "The task, if several tasks have this sample.");
    options.add("--protocol", args.protocol, text::protocol_names(),
                "The protocol, if several ran.");
    options.add("--trust", trusted,
                "A script or bundle of the folder's config that may run. May be repeated.");
    options.add("--json", json, "Prints the share of heads that kept each token too.");
  }

  void approve(const std::filesystem::path& file) {
    const auto is_same = [&](const std::string& named) {
      std::error_code ignored;
      return std::filesystem::equivalent(named, file, ignored);
    };
    if (std::ranges::any_of(trusted, is_same)) return;
    if (isatty(STDIN_FILENO) != 0 && isatty(STDERR_FILENO) != 0) {
      print_note(
          fmt::format("The folder's config names {}, which is code. Run it with your rights? [y/N]",
                      file.string()));
      std::string answer;
      std::getline(std::cin, answer);
      if (answer == "y" || answer == "Y" || answer == "yes") {
        trusted.push_back(file.string());
        return;
      }
    }
    throw InputError(
        "names {}, which is code that you have not approved for {}; if you trust it, add --trust "
        "and its path",
        file.string(), folder);
  }

  int run() {
    args.approve = [this](const std::filesystem::path& file) { approve(file); };
    args.folder = folder;
    const run::Explanation explanation = run::explain(args);
    print_data(json ? dump_json(run::to_json(explanation)) + '\n' : run::to_text(explanation));
    for (const std::string& warning : explanation.warnings) print_warning(warning);
    return kDone;
  }
};

const RegisterCommand<Explain> kExplain{
    "explain",
    "Shows what a cell dropped of a sample, and whether putting the evidence back repairs the "
    "answer.",
    "kvbench explain results/ruler --sample niah_single_2-1024-0 --cell knorm@0.5"};

}  // namespace
}  // namespace kvbench::cli
