#include "results/analysis/ablation.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/json.h"
#include "base/params.h"
#include "base/suggest.h"
#include "results/analysis/display.h"
#include "results/format/ordered_map.h"

namespace kvbench::results {
namespace {

std::string name_in(const std::string& call) { return call.substr(0, call.find('(')); }

// Turns "press.window_size" into "window_size".
std::string last_step(const std::string& key) { return key.substr(key.rfind('.') + 1); }

// Removes an argument from a call, or from a label such as "Mine (a=1, b=2)". It leaves the
// arguments of inner calls alone.
bool remove_argument(const std::string& argument, std::string& text) {
  for (const std::string before : {", ", ",", " (", "(", "["}) {
    for (const std::string after : {", ", ",", ")", "]"}) {
      const std::string whole = before + argument + after;
      for (size_t at = text.find(whole); at != std::string::npos; at = text.find(whole, at + 1)) {
        const std::string_view start(text.data(), at + before.size());
        if (std::ranges::count(start, '(') - std::ranges::count(start, ')') != 1) continue;
        const bool is_only = !before.starts_with(',') && !after.starts_with(',');
        text.replace(at, whole.size(), is_only ? "" : before.starts_with(',') ? after : before);
        return true;
      }
    }
  }
  return false;
}

// A press with the parameters that its records give.
struct PressSetting {
  const CellInfo* cell;
  Json params;
  std::vector<std::string> keys{};  // the one that each name means here, or an empty text

  // Turns "press.window_size" into "snapkv.window_size". An index into a list has no such name.
  [[nodiscard]] std::string by_owner(const std::string& key) const {
    const size_t dot = key.rfind('.');
    if (dot == std::string::npos) return name_in(cell->press) + '.' + key;
    const auto owner = params.find(key.substr(0, dot));
    return owner == params.end() ? key : name_in(call_text(*owner)) + key.substr(dot);
  }

  [[nodiscard]] std::vector<std::string> matches(const std::string& name) const {
    std::vector<std::string> found;
    for (const auto& [key, value] : params.items()) {
      if (name == name_in(cell->press) + '.' + key) return {key};
      if (name == key || name == last_step(key) || name == by_owner(key)) found.push_back(key);
    }
    return found;
  }

  [[nodiscard]] std::string find_key(const std::string& name) const {
    std::vector<std::string> found = matches(name);
    if (found.size() < 2) return found.empty() ? "" : found.front();
    for (std::string& key : found) {
      key = std::string(kParamPrefix) +
            (matches(by_owner(key)) == std::vector{key} ? by_owner(key) : key);
    }
    throw InputError("{}{} fits several parameters of {}; name one of {}", kParamPrefix, name,
                     cell->press, listed(found, found.size()));
  }

  // Is equal for presses that differ in nothing but the named parameters.
  [[nodiscard]] std::string other_params() const {
    std::string text = name_in(cell->press);
    for (const auto& item : params.items()) {
      const std::string key = item.key() + '.';
      std::string value = call_text(item.value());
      for (const std::string& named : keys) {
        if (key.starts_with(named + '.')) {
          value.clear();
        } else if (named.starts_with(key)) {
          value = name_in(value);  // the call of an inner press repeats its parameters
        }
      }
      if (!value.empty()) text += '\0' + key + value;
    }
    return text;
  }

  // `text` is the press's call or its label.
  [[nodiscard]] std::string without_named(std::string text) const {
    const bool is_call = text == cell->press;
    Json calls = params;  // those of inner presses lose their arguments too
    for (const std::string& key : keys) {
      if (key.empty()) continue;
      const std::string owner = key.substr(0, key.rfind('.'));
      const bool is_inner = is_call && owner != key && calls.contains(owner);
      const std::string before = is_inner ? call_text(calls[owner]) : text;
      std::string after = before;
      const std::string value = call_text(params[key]);
      // A call gives the press that it wraps without a name.
      if (!remove_argument(last_step(key) + '=' + value, after) && params[key].is_string()) {
        remove_argument(value, after);
      }
      if (is_inner) calls[owner] = after;
      if (const size_t at = text.find(before); at != std::string::npos)
        text.replace(at, before.size(), after);
    }
    return text;
  }
};

using Settings = std::vector<const PressSetting*>;

std::vector<PressSetting> settings_of(const Study& study) {
  std::vector<PressSetting> settings;
  std::set<std::pair<std::string, std::string>> seen;
  for (const CellResults& cell : study.cells) {
    const CellInfo& info = cell.info;
    if (info.params.text.empty() || !seen.emplace(info.label, info.press).second) continue;
    settings.push_back({&info, Json::parse(info.params.text)});
  }
  return settings;
}

// Gives each setting its key for the name, and returns those that have one, by rising value.
Settings find_name(const std::string& name, const Study& study,
                   std::vector<PressSetting>& settings) {
  Settings found;
  std::set<std::string> known;
  for (PressSetting& setting : settings) {
    if (!setting.keys.emplace_back(setting.find_key(name)).empty()) found.push_back(&setting);
    for (const auto& [key, value] : setting.params.items()) {
      known.insert(setting.by_owner(key) == key ? key : last_step(key));
    }
  }
  if (known.empty()) throw InputError("{}: no press is known to have a parameter", study.name);
  if (found.empty()) {
    throw InputError("{}: {}", study.name,
                     unknown_name("parameter", name, {known.begin(), known.end()}));
  }
  std::ranges::stable_sort(found, {}, [](const PressSetting* setting) {
    const Json& value = setting->params[setting->keys.back()];
    return std::pair(!value.is_number(), value.is_number() ? value.get<double>() : 0);
  });
  return found;
}

// Presses that were labelled one by one have no common label, so their call names them.
std::string common_name(const Settings& family) {
  std::set<std::string> labels;
  std::vector<std::string> calls;
  for (const PressSetting* setting : family) {
    labels.insert(setting->without_named(setting->cell->label));
    calls.push_back(setting->without_named(setting->cell->press));
  }
  return labels.size() == 1 ? *labels.begin() : std::ranges::min(calls, {}, &std::string::size);
}

}  // namespace

Ablation::Ablation(const Study& study, const std::vector<std::string>& names) {
  if (names.empty()) return;
  if (names.size() > kMostParams)
    throw InputError("at most {} parameters can be shown", kMostParams);
  std::vector<PressSetting> settings = settings_of(study);
  for (size_t index = 0; index < names.size(); ++index) {
    order_.emplace_back(dimension(index), "");
    for (const PressSetting* setting : find_name(names[index], study, settings)) {
      Member& member = members_[{setting->cell->label, setting->cell->press}];
      member.values.resize(names.size());
      member.values[index] = names[index] + '=' + call_text(setting->params[setting->keys.back()]);
      order_.emplace_back(dimension(index), member.values[index]);
    }
  }
  std::set<std::string> taken;
  for (const CellResults& cell : study.cells) {
    if (!members_.contains({cell.info.label, cell.info.press})) taken.insert(cell.info.label);
  }
  OrderedMap<std::string, Settings> families;
  for (const PressSetting& setting : settings) {
    if (!members_.contains({setting.cell->label, setting.cell->press})) continue;
    families[setting.other_params()].push_back(&setting);
  }
  for (const auto& [others, family] : families) {
    std::string name = common_name(family);
    while (!taken.insert(name).second) name += '\'';  // two presses must never share a row
    order_.emplace_back(kPress, name);
    for (const PressSetting* setting : family) {
      members_[{setting->cell->label, setting->cell->press}].press = name;
    }
  }
}

Coords Ablation::apply(Coords coords, const CellInfo& cell) const {
  const auto member = members_.find({cell.label, cell.press});
  if (member == members_.end()) return coords;
  coords[kPress] = member->second.press;
  std::ranges::copy(member->second.values, coords.begin() + kFirstParam);
  return coords;
}

void Ablation::extend(CoordOrder& order) const {
  for (const auto& [dimension, name] : order_) order.add(dimension, name);
}

}  // namespace kvbench::results
