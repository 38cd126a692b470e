// Lists what a shell offers on Tab. The words come from the declarations of the commands.
#include <algorithm>

#include "base/json.h"
#include "command.h"
#include "presses/registry/catalog.h"
#include "results/render/figures.h"
#include "results/render/table.h"
#include "run/config/config_file.h"
#include "tasks/task.h"

namespace kvbench::cli {
namespace {

using Words = std::vector<std::string>;

Words press_names() {
  Words names;
  for (const Json& press : presses::describe_presses()) names.push_back(press.at("name"));
  return names;
}

Words task_names() {
  Words names;
  for (const tasks::TaskType& type : tasks::task_types()) names.emplace_back(type.name);
  return names;
}

// `before` starts with the command's name.
Words arguments_of(const Command& command, const Words& before, const std::string& typed) {
  Options options;
  const std::function<int()> owner = command.prepare(options);
  Words flags{"--help"};
  for (const Params::Entry& entry : options.entries()) {
    if (!entry.name.starts_with('-')) continue;
    flags.push_back(entry.name);
    if (entry.name != before.back()) continue;
    if (entry.name == "--config") return run::bundled_configs();
    if (entry.name == "--press" || entry.name == "--same-as") return press_names();
    if (entry.name == "--figure") return results::figure_kinds();
    if (entry.name == "--columns" || entry.name == "--rows") {
      Words names = results::dimension_names();
      if (entry.name == "--rows") return names;
      names.emplace_back(results::kStatistics);
      names.emplace_back(results::kByBytes);
      return names;
    }
    Words choices;
    for (const Json& choice : entry.schema().value("enum", Json::array())) {
      if (choice.is_string()) choices.push_back(choice);
    }
    if (!choices.empty()) return choices;
  }
  if (typed.starts_with('-')) return flags;
  if (command.name == "presses") return press_names();
  return command.name == "tasks" ? task_names() : Words{};
}

struct Complete {
  Words words;

  void declare(Options& options) {
    options.add("WORD", words, "The words after kvbench, of which the last is being typed.");
  }

  [[nodiscard]] int run() const {
    const std::string typed = words.empty() ? "" : words.back();
    Words offers;
    for (const Command& command : commands()) {
      if (words.size() <= 1) {
        offers.emplace_back(command.name);
      } else if (command.name == words.front()) {
        offers = arguments_of(command, {words.begin(), words.end() - 1}, typed);
      }
    }
    for (const std::string& offer : offers) {
      if (offer.starts_with(typed)) print_data(offer + '\n');
    }
    return kDone;
  }
};

const RegisterCommand<Complete> kComplete{"complete",
                                          "Lists the words that may follow, for a shell.",
                                          "kvbench complete -- run --config ru"};

}  // namespace
}  // namespace kvbench::cli
