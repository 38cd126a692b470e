#include "run/tools/generate.h"

#include <unistd.h>

#include "base/io/files.h"
#include "base/json.h"
#include "command.h"
#include "model_options.h"
#include "results/format/escape.h"

namespace kvbench::cli {
namespace {

struct Generate {
  run::GenerateRequest request;
  std::string context_file;
  std::string press = "none";
  presses::Budget budget;
  std::string protocol = "question_hidden";
  int64_t max_new_tokens = 50;
  bool no_chat_template = false;
  bool json = false;

  void declare(Options& options) {
    declare_model(options, "--model", request.model);
    options.add("--context-file", context_file, "The text to compress.");
    options.require();
    options.add("--question", request.sample.question, "What follows the context.");
    options.add("--answer-prefix", request.sample.answer_prefix, "How the answer starts.");
    options.add("--press", press, "A call such as adakv(snapkv); see `kvbench presses`.");
    options.add("--ratio", budget.ratio, kBelowOne, "The share of the context to evict.");
    options.add("--token-budget", budget.tokens, at_least(1), "Or the entries that a head keeps.");
    options.add("--protocol", protocol, text::protocol_names(), "What is compressed.");
    options.add("--max-new-tokens", max_new_tokens, at_least(1), "The longest answer.");
    options.add("--ignore-eos", request.sample.ignore_eos, "Carries on past the end token.");
    options.add("--no-chat-template", no_chat_template, "Does not frame the prompt as a chat.");
    options.add("--seed", request.seed, at_least(0), "Seeds a press that draws at random.");
    declare_machine(options, request.machine);
    options.add("--json", json, "Prints the tokens, logits, bytes and kept positions too.");
  }

  int run() {
    request.cell = run::make_cell(press, budget);
    request.protocol = text::parse_protocol(protocol);
    request.chat_template = !no_chat_template;
    request.sample.max_new_tokens = max_new_tokens;
    request.sample.context = read_text(context_file);
    const run::Generation generation = run::generate(request);
    if (json) {
      print_data(dump_json(run::to_json(generation)) + '\n');
    } else {
      const bool on_terminal = isatty(STDOUT_FILENO) != 0;
      print_data((on_terminal ? results::printable(generation.text) : generation.text) + '\n');
    }
    for (const std::string& warning : generation.outcome.warnings) print_warning(warning);
    return kDone;
  }
};

const RegisterCommand<Generate> kGenerate{
    "generate", "Answers one question on a compressed context.",
    "kvbench generate --model HuggingFaceTB/SmolLM2-135M-Instruct --context-file README.md \\\n"
    "    --question 'What is kvbench?' --press snapkv --ratio 0.5"};

}  // namespace
}  // namespace kvbench::cli
