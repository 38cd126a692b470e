#include "presses/registry/reference.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/params.h"
#include "presses/registry/catalog.h"
#include "presses/registry/presets.h"

namespace kvbench::presses {
namespace {

constexpr std::string_view kHeading = R"(# Press reference

`kvbench presses --markdown` writes this page from the presses' declarations. [presses.md](presses.md)
has the rules that they share. A departure is a way in which a press differs from kvpress 0.5.5, or from its
source if kvpress does not have it.

)";

// Markdown would take these for a table's edge, emphasis or a tag.
std::string prose(const Json& text) {
  std::string escaped;
  for (const char letter : call_text(text)) {
    if (letter == '|' || letter == '*' || letter == '<') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string parameter_row(const Json& parameter) {
  const Json& value = parameter["default"];
  std::string usual = value.is_null() ? "" : call_text(value);
  if (!usual.empty()) usual = fmt::format("`{}`", usual);
  if (parameter["required"].get<bool>()) usual = "required";
  return fmt::format("| `{}` | {} | {} | {} |\n", call_text(parameter["name"]), usual,
                     prose(parameter["accepts"]), prose(parameter["help"]));
}

std::string section(const Json& press) {
  std::string text = fmt::format("\n## {}\n\n{} Source: {}.", call_text(press["name"]),
                                 prose(press["summary"]), prose(press["source"]));
  if (!press["takes_budget"].get<bool>()) text += " It sets its own ratio.";
  if (press["example"] != press["name"]) {
    text += fmt::format("\nExample: `{}`", call_text(press["example"]));
  }
  text += '\n';
  if (!press["parameters"].empty()) {
    text += "\n| Parameter | Default | Accepts | Meaning |\n|---|---|---|---|\n";
  }
  for (const Json& parameter : press["parameters"]) text += parameter_row(parameter);
  if (!press["departures"].empty() || !press["waives"].empty()) text += '\n';
  for (const Json& departure : press["departures"]) {
    text += fmt::format("- Departure: {}\n", prose(departure));
  }
  for (const auto& [rule, reason] : press["waives"].items()) {
    text += fmt::format("- It waives the rule \"{}\": {}.\n", rule, prose(reason));
  }
  return text;
}

std::string presets_section() {
  std::string text =
      "\n## Presets\n\nThe names of kvpress's evaluation. They take the arguments of their "
      "press.\n\n"
      "| Preset | Stands for | Needs |\n|---|---|---|\n";
  for (const Preset& preset : kvpress_presets()) {
    text += fmt::format("| `{}{}` | `{}` | {} |\n", kPresetPrefix, preset.name, preset.call,
                        preset.required.empty() ? "" : fmt::format("`{}`", preset.required));
  }
  return text;
}

}  // namespace

std::string press_reference() {
  std::string contents;
  std::string sections;
  for (const Json& press : describe_presses()) {
    contents += fmt::format("[{0}](#{0}),\n", call_text(press["name"]));
    sections += section(press);
  }
  return fmt::format("{}{}and the [presets](#presets).\n{}{}", kHeading, contents, sections,
                     presets_section());
}

}  // namespace kvbench::presses
