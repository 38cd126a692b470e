#include "presses/registry/catalog.h"

#include "base/hash.h"
#include "base/json.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

void spell_out(const PressFile& file, std::string& call) {
  if (file.location.empty()) return;
  const char quote = file.location.find('"') == std::string::npos ? '"' : '\'';
  const std::string shown = "=" + file.shown();
  const size_t start = call.find(shown);
  if (start == std::string::npos) return;
  call.replace(start, shown.size(), fmt::format("={0}{1}{0}", quote, file.location));
}

void gather(const Press& press, Hasher& revision, ConfiguredPress& whole) {
  const PressInfo& info = press_registry().at(press.name());
  revision.add(info.revision);
  for (const std::string& warning : {info.warning, press.warning()}) {
    if (!warning.empty()) whole.warnings.push_back(info.name + ": " + warning);
  }
  whole.waived.insert(info.waives.begin(), info.waives.end());
  if (whole.keeps_fewer.empty()) whole.keeps_fewer = info.keeps_fewer;
  whole.corrections_on_unpressed += info.revision_on_unpressed - 1;
  if (info.name == "script") whole.scripts.emplace_back(press.files().front()->location);
  for (const PressFile* file : press.files()) spell_out(*file, whole.call);
  for (const Press* inner : press.inner_presses()) gather(*inner, revision, whole);
}

Json describe(const PressInfo& info) {
  const std::unique_ptr<Press> press = info.create();
  PressParams params;
  press->declare(params);
  Json waives = Json::object();
  for (const auto& [rule, reason] : info.waives) waives[name_of(rule)] = reason;
  return {{"name", info.name},
          {"summary", info.summary},
          {"source", info.source},
          {"takes_budget", press->parts().takes_budget},
          {"departures", info.departures},
          {"example", info.example.empty() ? info.name : info.example},
          {"waives", waives},
          {"parameters", params.describe()}};
}

}  // namespace

ConfiguredPress configure_press(const Json& spec, const std::filesystem::path& folder) {
  const PressPtr press = make_press(spec, folder);
  const Parts parts = press->parts();
  ConfiguredPress configured{
      .press = press,
      .spec = press->spec(),
      .takes_budget = parts.takes_budget,
      .evicts_while_decoding = parts.policy && !parts.policy->ends_with_context,
      .renumbers_positions = parts.policy && parts.policy->renumbers_positions,
      .reads_question = parts.reads.question,
      .call = press->spec()};
  configured.params = press->params();
  Hasher revision;
  gather(*press, revision, configured);
  configured.revision = revision.value();
  return configured;
}

ConfiguredPress parse_press(std::string_view call) { return configure_press(call); }

uint64_t revision_on(const model::Manifest& model, const ConfiguredPress& press) {
  const bool has_unpressed = count_pressed(model) < std::ssize(model.layers);
  return press.revision + (has_unpressed ? press.corrections_on_unpressed : 0);
}

void check_press(const ConfiguredPress& press, const model::Manifest& model, const Budget& budget) {
  press.press->check(model, budget);
}

Json describe_presses() {
  Json presses = Json::array();
  for (const auto& [name, info] : press_registry()) presses.push_back(describe(info));
  return presses;
}

}  // namespace kvbench::presses
