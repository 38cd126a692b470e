// The commands that list the presses and the tasks.
#include "presses/registry/catalog.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/errors.h"
#include "base/json.h"
#include "base/suggest.h"
#include "command.h"
#include "model/bundle.h"
#include "model_options.h"
#include "presses/registry/presets.h"
#include "presses/registry/reference.h"
#include "results/record/record.h"
#include "run/tools/conformance.h"
#include "run/tools/same_entries.h"
#include "tasks/task.h"

namespace kvbench::cli {
namespace {

std::string text_at(const Json& entry, const char* key) { return call_text(entry.at(key)); }

std::string list_text(const Json& entries) {
  size_t width = 0;
  for (const Json& entry : entries) width = std::max(width, text_at(entry, "name").size());
  std::string text;
  for (const Json& entry : entries) {
    text += fmt::format("{:<{}}  {}\n", text_at(entry, "name"), width, text_at(entry, "summary"));
  }
  return text;
}

std::string parameter_text(const Json& parameter) {
  const std::string value = text_at(parameter, "default");
  std::string note = value.empty() || value == "null" ? "optional" : "default " + value;
  if (parameter.at("required").get<bool>()) note = "required";
  return fmt::format("  {} ({}; {})\n      {}\n", text_at(parameter, "name"),
                     text_at(parameter, "accepts"), note, text_at(parameter, "help"));
}

std::string entry_text(const Json& entry) {
  std::string text = fmt::format("{}: {}\n", text_at(entry, "name"), text_at(entry, "summary"));
  if (const std::string source = entry.value("source", ""); !source.empty()) {
    text += fmt::format("Source: {}\n", source);
  }
  if (!entry.value("takes_budget", true)) text += "It sets its own ratio, so it is one cell.\n";
  if (!entry.at("parameters").empty()) text += "\nParameters:\n";
  for (const Json& parameter : entry.at("parameters")) text += parameter_text(parameter);
  const Json departures = entry.value("departures", Json::array());
  if (!departures.empty()) text += "\nDepartures from the source:\n";
  for (const Json& departure : departures) text += fmt::format("  - {}\n", call_text(departure));
  const Json waives = entry.value("waives", Json::object());
  for (const auto& [rule, reason] : waives.items()) {
    text += fmt::format("\nIt waives the rule \"{}\": {}.\n", rule, call_text(reason));
  }
  return text;
}

// Describes the tasks in the form in which describe_presses describes the presses.
Json describe_tasks() {
  Json entries = Json::array();
  for (const tasks::TaskType& type : tasks::task_types()) {
    const std::unique_ptr<tasks::Task> task = type.make();
    Params params;
    task->declare(params);
    entries.push_back(
        {{"name", type.name}, {"summary", type.summary}, {"parameters", params.describe()}});
  }
  return entries;
}

Json describe_preset(const std::string& name) {
  const presses::Preset& preset = presses::find_preset(name);
  std::string summary = fmt::format("Stands for {}, and takes its arguments.", preset.call);
  if (!preset.required.empty()) summary += fmt::format(" {} is required.", preset.required);
  return {{"name", name}, {"summary", summary}, {"parameters", Json::array()}};
}

struct Listing {
  std::optional<std::string> name;
  bool json = false;

  void declare_listing(Options& options) {
    options.add("NAME", name, "The one to describe, with its parameters.");
    options.add("--json", json, "Prints JSON.");
  }

  [[nodiscard]] int print(std::string_view kind, const Json& entries) const {
    if (!name) {
      print_data(json ? dump_json(entries, 2) + '\n' : list_text(entries));
      return kDone;
    }
    std::vector<std::string> names;
    for (const Json& entry : entries) {
      if (names.emplace_back(text_at(entry, "name")) != *name) continue;
      print_data(json ? dump_json(entry, 2) + '\n' : entry_text(entry));
      return kDone;
    }
    throw InputError("{}", unknown_name(kind, *name, names));
  }
};

// A .py file stands for that script.
presses::ConfiguredPress press_as_written(const std::string& name) {
  if (!name.ends_with(".py")) return presses::parse_press(name);
  return presses::configure_press({{"name", "script"}, {"path", name}});
}

// A bare name stands for the press's example.
presses::ConfiguredPress press_to_check(const std::string& name) {
  for (const Json& entry : presses::describe_presses()) {
    if (entry["name"] == name) return presses::configure_press(entry["example"]);
  }
  return press_as_written(name);
}

struct Presses : Listing {
  bool markdown = false;
  bool check = false;
  std::optional<std::string> same_as;
  model::ModelSource source{"HuggingFaceTB/SmolLM2-135M-Instruct"};
  model::ModelOptions machine;

  void declare(Options& options) {
    declare_listing(options);
    options.add("--markdown", markdown, "Prints the reference page of all presses.");
    options.add("--check", check,
                "Tests the rules that every press keeps: on NAME, which may then be a call or a "
                "script's file, or else on all.");
    options.add("--same-as", same_as,
                "With --check NAME, also tests that NAME keeps the same entries as this press.");
    options.add("--model", source.name, "The model that --check runs.");
    declare_machine(options, machine);
  }

  [[nodiscard]] std::shared_ptr<const model::Model> load() const {
    const model::Bundle bundle(model::resolve_bundle(source));
    for (const std::string& warning : bundle.warnings(/*positions=*/1)) print_warning(warning);
    return model::load_model(bundle, machine);
  }

  [[nodiscard]] int check_port(const presses::ConfiguredPress& port,
                               const presses::ConfiguredPress& other) const {
    run::check_comparable(port, other);
    const std::shared_ptr<const model::Model> model = load();
    const std::string difference = run::first_difference(*model, port, other);
    const run::Conformance conformance = run::check_conformance(*model, port);
    print_data(port.spec + '\n' + conformance.text());
    print_data(difference.empty()
                   ? fmt::format("  ok      same as {}\n", other.spec)
                   : fmt::format("  FAILED  same as {}: {}\n", other.spec, difference));
    return conformance.passed() && difference.empty() ? kDone : kCheckFailed;
  }

  [[nodiscard]] int run_checks() const {
    const auto press = name ? std::optional(press_to_check(*name)) : std::nullopt;
    const std::shared_ptr<const model::Model> model = load();
    bool passed = true;
    const auto report = [&](const presses::ConfiguredPress& checked) {
      const run::Conformance conformance = run::check_conformance(*model, checked);
      print_data(checked.spec + '\n' + conformance.text());
      passed &= conformance.passed();
    };
    if (press) report(*press);
    for (const Json& entry : press ? Json::array() : presses::describe_presses()) {
      try {
        report(presses::configure_press(entry["example"]));
      } catch (const InputError& error) {
        print_data(fmt::format("{}\n  skipped {}\n", text_at(entry, "example"), error.what()));
      }
    }
    return passed ? kDone : kCheckFailed;
  }

  [[nodiscard]] int run() const {
    if (int{json} + int{markdown} + int{check} > 1 || (markdown && name)) {
      throw InputError("give one of --json, --markdown and --check, and no NAME with --markdown");
    }
    if (same_as) {
      if (!check || !name) throw InputError("--same-as needs --check and the NAME of a press");
      return check_port(press_as_written(*name), press_as_written(*same_as));
    }
    if (check) return run_checks();
    if (markdown) {
      print_data(presses::press_reference());
      return kDone;
    }
    if (name) presses::refuse_if_left_out(*name);
    Json entries = presses::describe_presses();
    if (name && name->starts_with(presses::kPresetPrefix))
      entries.push_back(describe_preset(*name));
    // A config lists no_context among its presses, but it is none. So it is left out of the JSON
    // list, which programs use to try every press.
    if (name || !json) {
      entries.push_back(
          {{"name", results::kNoContextPress},
           {"summary", "A control for configs: asks each question without its context."},
           {"takes_budget", false},
           {"parameters", Json::array()}});
    }
    return print("press", entries);
  }
};

struct Tasks : Listing {
  void declare(Options& options) { declare_listing(options); }

  [[nodiscard]] int run() const { return print("task", describe_tasks()); }
};

const RegisterCommand<Presses> kPresses{
    "presses", "Lists the presses, or describes or checks one.",
    "kvbench presses snapkv\n  kvbench presses --check examples/snapkv.py --same-as snapkv"};
const RegisterCommand<Tasks> kTasks{"tasks", "Lists the tasks, or describes one.",
                                    "kvbench tasks ruler"};

}  // namespace
}  // namespace kvbench::cli
