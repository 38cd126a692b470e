#include "run/tools/calibrate.h"

#include "command.h"
#include "engine/prefill/calibration.h"
#include "model_options.h"

namespace kvbench::cli {
namespace {

struct Calibrate {
  run::CalibrateOptions args;
  bool no_chat_template = false;

  void declare(Options& options) {
    options.add("PRESS", args.press, engine::fitted_presses(),
                "The press to fit. For kvzap, it fits the linear network.");
    options.require();
    declare_model(options, "--model", args.model);
    options.add("--output", args.output, "The folder to write.");
    options.require();
    options.add("--file", args.files, "A text to learn from; by default the bundled prose.");
    options.add("--samples", args.samples, at_least(1), "The most pieces of that text to use.");
    options.add("--tokens", args.tokens, at_least(16), "The number of tokens in each piece.");
    options.add("--no-chat-template", no_chat_template,
                "Does not put the pieces in the chat template.");
    declare_machine(options, args.machine);
  }

  int run() {
    args.chat_template = !no_chat_template;
    print_data(run::calibrate(args) + '\n');
    return kDone;
  }
};

const RegisterCommand<Calibrate> kCalibrate{
    "calibrate", "Fits what a learned press needs, and prints the call that uses it.",
    "kvbench calibrate qfilter --model HuggingFaceTB/SmolLM2-135M-Instruct --output "
    "learned/qfilter"};

}  // namespace
}  // namespace kvbench::cli
