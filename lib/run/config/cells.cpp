#include "run/config/cells.h"

#include <fmt/ranges.h>

#include <map>
#include <utility>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/params.h"
#include "base/sizes.h"
#include "base/suggest.h"
#include "results/record/record.h"

namespace kvbench::run {
namespace {

// A value with each of its sweeps replaced by one choice.
struct Expansion {
  Json value;
  std::vector<std::string> choices{};  // "lag_size=64"
};

void check_count(size_t count) {
  if (count > kMostCells) {
    throw InputError("a study holds at most {} cells; split it into several", kMostCells);
  }
}

std::vector<Expansion> expand(const Json& value, const std::string& key);

std::vector<Expansion> expand_sweep(const Json& sweep, const std::string& key) {
  const Json& values = sweep["sweep"];
  if (key.empty() || sweep.size() != 1 || !values.is_array() || values.empty()) {
    throw InputError(
        R"(a sweep is a parameter's value, as in "n_sink": {{"sweep": [1, 4]}}; got {})",
        excerpt(sweep));
  }
  std::vector<Expansion> expansions;
  for (const Json& value : values) {
    for (Expansion& expansion : expand(value, key)) {
      expansion.choices = {fmt::format("{}={}", key, call_text(expansion.value))};
      expansions.push_back(std::move(expansion));
    }
    check_count(expansions.size());
  }
  return expansions;
}

// Every combination of the sweeps in a value, at any depth.
std::vector<Expansion> expand(const Json& value, const std::string& key) {
  if (value.contains("sweep")) return expand_sweep(value, key);
  std::vector<Expansion> expansions{Expansion{.value = value}};
  if (!value.is_structured()) return expansions;
  size_t index = 0;
  for (const auto& [name, member] : value.items()) {
    const std::vector<Expansion> options = expand(member, value.is_object() ? name : key);
    check_count(expansions.size() * options.size());
    std::vector<Expansion> combined;
    const auto add = [&](Expansion next, const Expansion& option) {
      (value.is_object() ? next.value[name] : next.value[index]) = option.value;
      next.choices.insert(next.choices.end(), option.choices.begin(), option.choices.end());
      combined.push_back(std::move(next));
    };
    for (Expansion& expansion : expansions) {
      for (size_t option = 0; option + 1 < options.size(); ++option)
        add(expansion, options[option]);
      add(std::move(expansion),
          options.back());  // so that a long list without sweeps is not copied
    }
    expansions = std::move(combined);
    ++index;
  }
  return expansions;
}

// The keys of a press object that belong to the study, not to the press.
void declare_choice(Params& params, PressChoice& choice) {
  params.add("label", choice.label, Choices{}, "What tables call this press.");
  declare_budgets(params, choice.budgets);
}

presses::ConfiguredPress read_press(const Json& spec, const std::filesystem::path& folder) {
  try {
    return presses::configure_press(spec, folder);
  } catch (const InputError& error) {
    // In kvpress, the ratio is a parameter of the press.
    const std::string written = dump_json(spec);
    if (written.find("compression_ratio") == std::string::npos &&
        written.find("token_budget") == std::string::npos) {
      throw;
    }
    throw InputError(R"({} (a press gets its budget from "compression_ratios" or "token_budgets", )"
                     "in the config or in the outermost press object)",
                     error.what());
  }
}

PressChoice read_choice(Expansion expansion, const std::filesystem::path& folder = {}) {
  PressChoice choice;
  Json& spec = expansion.value;
  if (spec.is_object()) {
    Params params;
    declare_choice(params, choice);
    for (const Params::Entry& entry : params.entries()) {
      if (!spec.contains(entry.name)) continue;
      try {
        entry.set(spec[entry.name]);
      } catch (const InputError& error) {
        throw InputError("{} {}", entry.name, error.what());
      }
      spec.erase(entry.name);
    }
    if (spec.size() == 1 && spec.contains("name")) spec = Json(spec["name"]);
  }
  const std::string call = spec.is_string() ? spec.get<std::string>() : "";
  const bool is_control = call == results::kNoContextPress;
  const Choices control{std::string(results::kNoContextPress)};
  if (!is_control && !suggestion(call, control).empty()) {
    throw InputError("{}", unknown_name("press", call, control));
  }
  choice.press =
      is_control ? presses::parse_press(results::kBaselinePress) : read_press(spec, folder);
  choice.spec = is_control ? std::string(results::kNoContextPress) : choice.press.spec;
  if (!choice.label.empty() && !expansion.choices.empty()) {
    choice.label += fmt::format(" ({})", fmt::join(expansion.choices, ", "));
  }
  return choice;
}

std::vector<StudyCell> cells_of(const PressChoice& choice, const Budgets& of_study) {
  std::vector<StudyCell> cells;
  const auto add = [&](const std::string& suffix, presses::Budget budget) {
    cells.push_back(
        {choice.spec + suffix, choice.place, choice.spec, choice.label, {choice.press, budget}});
  };
  const bool is_uncompressed = choice.press.spec == results::kBaselinePress;
  if (is_uncompressed || !choice.press.takes_budget) {
    if (!choice.budgets.empty()) {
      throw InputError("{} takes no compression_ratios, token_budgets or byte_budgets",
                       choice.spec);
    }
    add("", is_uncompressed ? presses::Budget{.ratio = 0} : presses::Budget{});
    return cells;
  }
  const Budgets& budgets = choice.budgets.empty() ? of_study : choice.budgets;
  if (budgets.empty()) {
    throw InputError("{} needs a budget: give compression_ratios, token_budgets or byte_budgets",
                     choice.spec);
  }
  check_count(budgets.ratios.size() + budgets.tokens.size() + budgets.bytes.size());
  // Adding 0 turns -0 into 0.
  for (const double ratio : budgets.ratios) {
    add(fmt::format("@{}", ratio + 0), {.ratio = ratio + 0});
  }
  for (const int64_t tokens : budgets.tokens) {
    add(fmt::format("@{}tokens", tokens), {.tokens = tokens});
  }
  for (const std::string& text : budgets.bytes) {
    const Json value = Json::parse(text);
    const presses::Budget budget = read_byte_budget(value);
    add(budget.bytes ? "@" + value.get<std::string>()
                     : fmt::format("@{}bytes", value.get<double>()),
        budget);
    cells.back().byte_budget = text;
  }
  return cells;
}

Json write_byte_budgets(const Budgets& budgets) {
  return Json::parse(fmt::format("[{}]", fmt::join(budgets.bytes, ",")));
}

void read_byte_budgets(const Json& values, Budgets& budgets) {
  budgets.bytes.clear();
  for (const Json& value : values.is_array() ? values : Json::array({values})) {
    const presses::Budget budget = read_byte_budget(value);
    std::string text = dump_json(budget.bytes ? value : Json(value.get<double>()));
    std::erase(text, ' ');
    budgets.bytes.push_back(std::move(text));
  }
}

void merge_label(const StudyCell& again, StudyCell& first) {
  if (first.label.empty()) first.label = again.label;
  if (again.label.empty() || again.label == first.label) return;
  throw InputError(R"({} is labelled "{}" here and "{}" in {})", again.id, again.label, first.label,
                   first.place);
}

// Tables would pool two presses that share a label.
void check_labels(const std::vector<StudyCell>& cells) {
  std::map<std::string, const StudyCell*> by_label;
  for (const StudyCell& cell : cells) {
    const std::string& shown = cell.label.empty() ? cell.spec : cell.label;
    const StudyCell& first = *by_label.emplace(shown, &cell).first->second;
    if (first.spec == cell.spec) continue;
    throw InputError(R"({}: "{}" would name both {} and {})", cell.place, shown, first.spec,
                     cell.spec);
  }
}

}  // namespace

bool StudyCell::is_baseline() const { return spec == results::kBaselinePress; }
bool StudyCell::is_no_context() const { return spec == results::kNoContextPress; }

presses::Budget read_byte_budget(const Json& value) {
  if (value.is_number() && value > 0 && value <= 1) return {.byte_share = value.get<double>()};
  if (const auto size = value.is_string() ? parse_size(value.get<std::string>()) : std::nullopt) {
    return {.bytes = size};
  }
  throw InputError(R"(must be a share of the full cache, above 0 and at most 1, or a size such as )"
                   R"("64MiB"; got {})",
                   excerpt(value));
}

void declare_budgets(Params& params, Budgets& budgets) {
  params.add("compression_ratios", budgets.ratios, kBelowOne, "Shares of the context to evict.");
  params.add("token_budgets", budgets.tokens, at_least(1), "Numbers of entries that a head keeps.");
  const auto schema = [] {
    const Json one{{"type", {"number", "string"}}};
    return Json{{"anyOf", Json::array({one, Json{{"type", "array"}, {"items", one}}})}};
  };
  params.add({.name = "byte_budgets",
              .help = R"(Shares of the full cache, such as 0.25, or sizes, such as "64MiB". Each )"
                      "press gets the most entries that fit.",
              .accepts = "a list of shares and sizes",
              .set = [&budgets](const Json& values) { read_byte_budgets(values, budgets); },
              .get = [&budgets] { return write_byte_budgets(budgets); },
              .schema = schema});
}

std::vector<PressChoice> read_presses(const Json& presses, const std::filesystem::path& folder) {
  std::vector<PressChoice> choices;
  const Json list = presses.is_array() ? presses : Json::array({presses});
  for (size_t index = 0; index < list.size(); ++index) {
    const std::string place = fmt::format("presses[{}]", index);
    at_place(place, [&] {
      for (Expansion& expansion : expand(list[index], "")) {
        choices.emplace_back(read_choice(std::move(expansion), folder)).place = place;
      }
      check_count(choices.size());
    });
  }
  return choices;
}

std::vector<StudyCell> plan_cells(const std::vector<PressChoice>& presses, const Budgets& budgets) {
  std::vector<StudyCell> cells =
      cells_of(read_choice({.value = std::string(results::kBaselinePress)}), budgets);
  std::map<std::string, size_t> by_id{{cells.front().id, 0}};
  for (const PressChoice& choice : presses) {
    at_place(choice.place, [&] {
      for (StudyCell& cell : cells_of(choice, budgets)) {
        const auto [known, is_new] = by_id.emplace(cell.id, cells.size());
        if (is_new) {
          cells.push_back(std::move(cell));
        } else {
          merge_label(cell, cells[known->second]);
        }
      }
      check_count(cells.size());
    });
  }
  check_labels(cells);
  return cells;
}

Json write_presses(const std::vector<PressChoice>& presses) {
  Json list = Json::array();
  for (const PressChoice& choice : presses) {
    const std::string& call =
        choice.spec == results::kNoContextPress ? choice.spec : choice.press.call;
    Json object{{"name", call}};
    if (!choice.label.empty()) object["label"] = choice.label;
    if (!choice.budgets.ratios.empty()) object["compression_ratios"] = choice.budgets.ratios;
    if (!choice.budgets.tokens.empty()) object["token_budgets"] = choice.budgets.tokens;
    if (!choice.budgets.bytes.empty()) object["byte_budgets"] = write_byte_budgets(choice.budgets);
    list.push_back(object.size() == 1 ? Json(call) : object);
  }
  return list;
}

Json press_schema() {
  PressChoice choice;
  Params params;
  declare_choice(params, choice);
  Json object = params.schema();
  object["additionalProperties"] = true;
  object["properties"]["name"] = {
      {"description",
       R"(The press. Other keys are its parameters: a value, or {"sweep": [...]}.)"}};
  object["required"] = {"name"};
  return {{"anyOf", Json::array({Json{{"type", "string"}}, object})}};
}

}  // namespace kvbench::run
