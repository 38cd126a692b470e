#include "run/explain.h"

#include "base/json.h"
#include "command.h"
#include "text/chat.h"

namespace kvbench {
namespace {

struct Explain {
  std::string folder;
  ExplainRequest request;
  bool json = false;

  void declare(Options& options) {
    options.add("DIR", folder, "A results folder.");
    options.require();
    options.add("--sample", request.sample, "A sample_id of its predictions.jsonl.");
    options.require();
    options.add("--cell", request.cell, "A cell_id.");
    options.require();
    options.add("--task", request.task, "The task, if several have this sample.");
    options.add("--protocol", request.protocol, protocol_names(), "The protocol, if several ran.");
    options.add("--json", json, "Prints the share of heads that kept each token too.");
  }

  int run() {
    request.folder = folder;
    const Explanation explanation = explain(request);
    print_data(json ? dump_json(to_json(explanation)) + '\n' : to_text(explanation));
    for (const std::string& warning : explanation.warnings) print_warning(warning);
    return kDone;
  }
};

const RegisterCommand<Explain> kEntry{
    "explain", "Shows what a cell dropped of a sample, and whether the evidence repairs it.",
    "kvbench explain results/ruler --sample niah_single_2-1024-0 --cell knorm@0.5"};

}  // namespace
}  // namespace kvbench
