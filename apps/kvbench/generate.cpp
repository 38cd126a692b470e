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
  run::GenerateOptions args;
  std::string context_file;
  std::string press = "none";
  presses::Budget budget;
  std::string protocol = "question_hidden";
  int64_t max_new_tokens = 50;
  bool no_chat_template = false;
  bool json = false;

  void declare(Options& options) {
    declare_model(options, "--model", args.model);
    options.add("--context-file", context_file, "The text to compress.");
    options.require();
    options.add("--system", args.sample.system, "A system turn, which is compressed too.");
    options.add("--protected", args.sample.protected_pieces,
                "A piece of the context that the press `protect` keeps. May be repeated.");
    options.add("--question", args.sample.question, "The question, which follows the context.");
    options.add("--answer-prefix", args.sample.answer_prefix, "How the answer starts.");
    options.add("--press", press, "A call such as adakv(snapkv); see `kvbench presses`.");
    options.add("--ratio", budget.ratio, kBelowOne, "The share of the context to evict.");
    options.add("--token-budget", budget.tokens, at_least(1),
                "The entries that each head keeps, in place of --ratio.");
    options.add("--protocol", protocol, text::protocol_names(),
                "Which part of the prompt is compressed.");
    options.add("--max-new-tokens", max_new_tokens, at_least(1), "The most tokens in the answer.");
    options.add("--ignore-eos", args.sample.ignore_eos, "Carries on past the end token.");
    options.add("--no-chat-template", no_chat_template, "Does not frame the prompt as a chat.");
    options.add("--raw", args.is_raw, "Adds nothing to the text, not even a start token.");
    options.add("--seed", args.seed, at_least(0), "Seeds a press that draws at random.");
    declare_machine(options, args.machine);
    options.add("--json", json, "Prints the tokens, logits, bytes and kept positions too.");
  }

  int run() {
    args.cell = run::make_cell(press, budget);
    args.protocol = text::parse_protocol(protocol);
    args.chat_template = !no_chat_template;
    args.sample.max_new_tokens = max_new_tokens;
    args.sample.context = read_text(context_file);
    const run::Generation generation = run::generate(args);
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
