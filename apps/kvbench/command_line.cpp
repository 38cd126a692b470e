#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <exception>
#include <system_error>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/json.h"
#include "base/suggest.h"
#include "command.h"
#include "kvbench/kvbench.h"
#include "presses/user/script_guard.h"
#include "results/format/escape.h"
#include "run/build_id.h"

namespace kvbench::cli {
namespace {

// A word that is not a number is passed on as text, so that the option refuses it by name.
Json read_word(const std::string& word, Options::Kind kind) {
  if (kind != Options::Kind::kNumber) return word;
  const Json number = Json::parse(word.starts_with('.') ? "0" + word : word, nullptr,
                                  /*allow_exceptions=*/false);
  return number.is_number() ? number : Json(word);
}

void set_option(const Params::Entry& entry, Options::Shape shape, const CLI::results_t& words) {
  Json values = Json::array();
  for (const std::string& word : words) values.push_back(read_word(word, shape.kind));
  if (shape.kind == Options::Kind::kFlag) values = {words.back() != "false"};
  try {
    entry.set(shape.is_list ? values : values.back());
  } catch (const InputError& error) {
    throw InputError("{} {}", entry.name, error.what());
  }
}

std::string help_of(const Params::Entry& entry) {
  std::string help = entry.help;
  if (const size_t limit = entry.accepts.find("one of "); limit != std::string::npos) {
    help += " O" + entry.accepts.substr(limit + 1) + ".";
  }
  const std::string& value = entry.default_text;
  if (value.empty() || value == "null" || value == "[]" || value == "false") return help;
  return fmt::format("{} Default: {}.", help, value);
}

CLI::Option* add_option(CLI::App& app, const Params::Entry& entry, Options::Shape shape) {
  if (shape.kind == Options::Kind::kFlag) return app.add_flag(entry.name)->description(entry.help);
  CLI::Option* option = app.add_option(entry.name)->description(help_of(entry));
  option->required(entry.required);
  if (entry.name.starts_with('-')) {
    option->type_name(shape.kind == Options::Kind::kNumber ? "NUMBER" : "TEXT");
    if (shape.is_list) option->take_all();
  } else if (shape.is_list) {
    option->expected(1, -1)->allow_extra_args();
  }
  return option;
}

int run_command(const Command& command, std::vector<std::string> words) {
  const bool asks_for_help = words.size() == 1 && words[0] == "--help";
  if (command.forward != nullptr && !asks_for_help) return command.forward(words);
  Options options;
  const std::function<int()> run = command.prepare(options);
  CLI::App app(std::string(command.summary), fmt::format("kvbench {}", command.name));
  std::vector<const CLI::Option*> parsed;
  std::vector<std::string> names;
  for (const Params::Entry& entry : options.entries()) {
    parsed.push_back(add_option(app, entry, options.shapes()[parsed.size()]));
    names.push_back(entry.name);
  }
  // CLI11 would give "--title=" the next word as its value.
  for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
    if (!word->starts_with("--") || word->find('=') != word->size() - 1) continue;
    word->pop_back();
    word = words.emplace(word + 1);
  }
  try {
    std::ranges::reverse(words);
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    print_data(fmt::format("{}\nEXAMPLE:\n  {}\n", app.help(), command.example));
    return kDone;
  } catch (const CLI::ParseError& error) {
    for (const std::string& word : app.remaining()) {
      if (!word.starts_with("--")) continue;
      throw InputError("{}", unknown_name("option", word.substr(0, word.find('=')), names));
    }
    throw InputError("{}; see {} --help", error.what(), app.get_name());
  }
  for (size_t index = 0; index < parsed.size(); ++index) {
    if (parsed[index]->count() == 0) continue;
    set_option(options.entries()[index], options.shapes()[index], parsed[index]->results());
  }
  return run();
}

std::string overview() {
  std::string text =
      "Benchmarks KV-cache compression methods.\n\n"
      "kvbench COMMAND [OPTIONS]\nkvbench COMMAND --help\nkvbench --version\n\nCOMMANDS:\n";
  for (const Command& command : commands()) {
    text += fmt::format("  {:<10}{}\n", command.name, command.summary);
  }
  return text + "\nEXAMPLE:\n  kvbench run --config ruler.json\n";
}

int dispatch(const std::vector<std::string>& words) {
  std::ranges::sort(commands(), {}, &Command::name);
  if (words.empty()) {
    std::fputs(overview().c_str(), stderr);
    return kBadInput;
  }
  const std::string& name = words.front();
  if (name == "help" && words.size() > 1 && words[1] != name) return dispatch({words[1], "--help"});
  if (name == "--help" || name == "-h" || name == "help") {
    print_data(overview());
    return kDone;
  }
  if (name == "--version") {
    print_data(fmt::format("kvbench {}\n", run::build_id()));
    return kDone;
  }
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (command.name == name) return run_command(command, {words.begin() + 1, words.end()});
    names.emplace_back(command.name);
  }
  throw InputError("{}", unknown_name("command", name, names));
}

int fail(const std::exception& error, ExitStatus status) {
  print_note(fmt::format("error: {}", error.what()));
  return status;
}

int status_of(const std::vector<std::string>& words) {
  try {
    return dispatch(words);
  } catch (const Interrupted&) {
    print_note("interrupted");
    return kInterrupted;
  } catch (const InputError& error) {
    return fail(error, kBadInput);
  } catch (const std::exception& error) {
    return fail(error, kRunFailed);
  }
}

}  // namespace

std::vector<Command>& commands() {
  static std::vector<Command> all;
  return all;
}

void print_data(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw RunError("standard output: {}", std::generic_category().message(errno));
  }
}

void print_note(std::string_view text) {
  std::fputs((results::printable(text) + '\n').c_str(), stderr);
}

void print_warning(std::string_view text) { print_note(fmt::format("warning: {}", text)); }

}  // namespace kvbench::cli

int kvbench::api::run_command_line(int argc, char** argv) {
  using namespace cli;
  catch_interrupts();
  // A write that fails should be reported, not end the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const int status = status_of({argv + 1, argv + argc});
  presses::finish_scripts(/*is_exit=*/true);
  return status;
}
