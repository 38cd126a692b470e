#include "presses/registry/registry.h"

#include <fmt/ranges.h>

#include "base/io/paths.h"
#include "base/json.h"
#include "base/suggest.h"
#include "presses/registry/call_parser.h"
#include "presses/registry/presets.h"

namespace kvbench::presses {
namespace {

Json any_value() { return Json::object(); }

Json spec_of(const Press* press) { return press == nullptr ? Json() : Json(press->spec()); }

std::vector<const Press*> if_given(const Press* press) {
  return press == nullptr ? std::vector<const Press*>{} : std::vector{press};
}

// The caller puts the parameter's name before this message.
PressPtr make_inner(const Json& spec, const std::filesystem::path& folder) {
  try {
    return make_press(spec, folder);
  } catch (const InputError& error) {
    throw InputError("is invalid: {}", error.what());
  }
}

ScorerPtr as_scorer(const PressPtr& press) {
  if (press->parts().scorer == press.get()) return std::static_pointer_cast<const Scorer>(press);
  throw InputError("must be a press that gives scores, such as snapkv, and {} gives none",
                   press->name());
}

bool is_word(const Json& value, const Choices& words) {
  return value.is_string() && std::ranges::count(words, value.get<std::string>()) > 0;
}

// Names the positional arguments after the first parameters.
Json name_arguments(const std::string& press, Json arguments, const Params& params) {
  const Json unnamed = arguments.value(kUnnamedArguments, Json());
  if (!unnamed.is_array()) return arguments;
  arguments.erase(kUnnamedArguments);
  if (unnamed.size() > params.entries().size()) {
    throw InputError("{}: takes {} arguments, got {}", press, params.entries().size(),
                     unnamed.size());
  }
  for (size_t i = 0; i < unnamed.size(); ++i) {
    const std::string& name = params.entries()[i].name;
    if (arguments.contains(name)) throw InputError("{}: {} is given twice", press, name);
    arguments[name] = unnamed[i];
  }
  return arguments;
}

// Adds a parameter to a flat object, and after it those of the presses that it holds.
void add_params(const Params::Entry& entry, const std::vector<const Press*>& inner, Json& params) {
  const Json value = entry.get();
  if (inner.empty()) params[entry.name] = value;
  for (size_t index = 0; index < inner.size(); ++index) {
    const std::string key = value.is_array() ? fmt::format("{}.{}", entry.name, index) : entry.name;
    params[key] = inner[index]->spec();
    const Json own = Json::parse(inner[index]->params());
    for (const auto& item : own.items()) params[key + '.' + item.key()] = item.value();
  }
}

}  // namespace

void PressParams::add_press(std::string_view name, PressPtr& field, std::string_view help,
                            bool optional) {
  add({.name = std::string(name),
       .help = std::string(help),
       .accepts = "a press",
       .set =
           [this, &field](const Json& value) {
             field = value.is_null() ? field : make_inner(value, folder_);
           },
       .get = [&field] { return spec_of(field.get()); },
       .schema = any_value,
       .required = !field && !optional});
  inner_.emplace(name, [&field] { return if_given(field.get()); });
}

void PressParams::add_scorer(std::string_view name, ScorerPtr& field, std::string_view help) {
  add({.name = std::string(name),
       .help = std::string(help),
       .accepts = "a press that gives scores",
       .set = [this, &field](const Json& value) { field = as_scorer(make_inner(value, folder_)); },
       .get = [&field] { return spec_of(field.get()); },
       .schema = any_value,
       .required = !field});
  inner_.emplace(name, [&field] { return if_given(field.get()); });
}

void PressParams::add_presses(std::string_view name, std::vector<PressPtr>& field,
                              std::string_view help) {
  const auto set = [this, &field](const Json& value) {
    if (!value.is_array() || value.empty()) {
      throw InputError("must be a list of presses, got {}", excerpt(value));
    }
    for (const Json& item : value) field.push_back(make_inner(item, folder_));
  };
  const auto get = [&field] {
    Json specs;
    for (const PressPtr& press : field) specs.push_back(press->spec());
    return specs;
  };
  add({std::string(name), std::string(help), "a list of presses", set, get, any_value});
  require();
  inner_.emplace(name, [&field] {
    std::vector<const Press*> presses(field.size());
    std::ranges::transform(field, presses.begin(), &PressPtr::get);
    return presses;
  });
}

void PressParams::add_word_or_scorer(std::string_view name, std::string& word, const Choices& words,
                                     ScorerPtr& scorer, std::string_view help) {
  const auto set = [this, &word, &scorer, words](const Json& value) {
    if (is_word(value, words)) {
      word = value.get<std::string>();
    } else if (!value.is_null()) {
      scorer = as_scorer(make_inner(value, folder_));
    }
  };
  add({.name = std::string(name),
       .help = std::string(help),
       .accepts = fmt::format("{}, or a press that gives scores", fmt::join(words, ", ")),
       .set = set,
       .get = [&word, &scorer] { return word.empty() ? spec_of(scorer.get()) : Json(word); },
       .schema = any_value});
  inner_.emplace(name, [&scorer] { return if_given(scorer.get()); });
}

void PressParams::add_word_or_list(std::string_view name, WordOrList& field, const Choices& words,
                                   std::string_view items, std::string_view help) {
  const std::string accepts = fmt::format("{}, or a list of {}", fmt::join(words, ", "), items);
  const auto set = [&field, words, accepts](const Json& value) {
    const auto is_item = [](const Json& item) { return item.is_string() || item.is_number(); };
    const bool is_list = value.is_array() && !value.empty() && std::ranges::all_of(value, is_item);
    if (!is_list && !is_word(value, words)) {
      throw InputError("must be {}, got {}", accepts, excerpt(value));
    }
    field.clear();
    for (const Json& item : value) {  // a lone word iterates as itself
      field.push_back(item.is_string() ? WordOrList::value_type(item.get<std::string>())
                                       : WordOrList::value_type(item.get<double>()));
    }
  };
  const auto get = [&field, words] {
    Json list = Json::array();
    for (const auto& item : field) std::visit([&](const auto& x) { list.push_back(x); }, item);
    return list.size() == 1 && is_word(list[0], words) ? list[0] : list;
  };
  add({std::string(name), std::string(help), accepts, set, get, any_value});
}

void PressParams::add_file(std::string_view name, PressFile& field,
                           const std::function<uint64_t(const std::filesystem::path&)>& read,
                           std::string_view help) {
  const auto set = [this, &field, read](const Json& value) {
    if (value.is_null() || !field.location.empty()) return;
    field.location = value.is_string() ? value.get<std::string>() : "";
    if (field.location.empty()) throw InputError("must be a path, got {}", excerpt(value));
    std::filesystem::path path = resolve_path(folder_, field.location).lexically_normal();
    if (!path.has_filename()) path = path.parent_path();
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return;
    field = {path.string(), fmt::format("{:016x}", read(path)).substr(0, 8)};
  };
  const Json given = next_argument(name);
  add({.name = std::string(name),
       .help = std::string(help),
       .accepts = "a path",
       .set = set,
       .get = [&field] { return field.location.empty() ? Json() : Json(field.shown()); },
       .schema = any_value});
  files_.push_back(&field);
  try {
    set(given);
  } catch (const InputError& error) {
    throw InputError("{}: {} {}", name_, name, error.what());
  }
}

Json PressParams::next_argument(std::string_view name) const {
  if (arguments_ == nullptr) return {};
  const Json unnamed = arguments_->value(kUnnamedArguments, Json());
  const size_t place = entries().size();
  return unnamed.is_array() && place < unnamed.size() ? unnamed[place]
                                                      : arguments_->value(name, Json());
}

Json PressParams::named_argument(std::string_view name) const {
  return arguments_ == nullptr ? Json() : arguments_->value(name, Json());
}

void PressParams::add_any_others() {
  const auto add_any = [&](const std::string& key) {
    if (std::ranges::count(entries(), key, &Entry::name) > 0) return;
    const auto field = std::make_shared<Json>();
    add({key, "", "any value", [field](const Json& value) { *field = value; },
         [field] { return *field; }, any_value});
  };
  const size_t unnamed = arguments_->value(kUnnamedArguments, Json()).size();
  while (entries().size() < unnamed) add_any(fmt::format("argument_{}", entries().size() + 1));
  for (const auto& [key, value] : arguments_->items()) {
    if (key != kUnnamedArguments) add_any(key);
  }
}

void PressParams::configure(Press& press) {
  const std::string& name = name_;
  apply(name, name_arguments(name, *arguments_, *this));
  press.files_ = files_;
  press.normalize();
  std::vector<std::string> changed;
  for (const Entry& entry : entries()) {
    const std::string text = call_text(entry.get());
    if (text == entry.default_text) continue;
    // A script's first argument is its path, so the press that it wraps needs its name.
    const bool is_wrapped =
        (entry.name == "press" || entry.name == "base_press") && name != "script";
    changed.push_back(is_wrapped ? text : entry.name + "=" + text);
  }
  press.spec_ = changed.empty() ? name : fmt::format("{}({})", name, fmt::join(changed, ","));
  Json params = Json::object();
  for (const Entry& entry : entries()) {
    const auto listed = inner_.find(entry.name);
    const auto inner = listed == inner_.end() ? std::vector<const Press*>() : listed->second();
    add_params(entry, inner, params);
    press.inner_.insert(press.inner_.end(), inner.begin(), inner.end());
  }
  press.params_ = dump_json(params);
  try {
    for (const Press* inner : press.inner_) {
      if (!inner->parts().reader || press.accepts_readers()) continue;
      throw InputError(
          "{} evicts nothing and chooses what each query reads, so it can stand only in quantize, "
          "layer_presses, layer_budget or per_layer",
          inner->spec());
    }
    press.validate();
  } catch (const InputError& error) {
    throw InputError("{}: {}", name, error.what());
  }
}

std::map<std::string, PressInfo>& press_registry() {
  static std::map<std::string, PressInfo> registry;
  return registry;
}

PressPtr make_press(const Json& spec, const std::filesystem::path& folder) {
  Json arguments = spec.is_string() ? parse_call(spec.get<std::string>()) : spec;
  if (!arguments.is_object() || !arguments.value("name", Json()).is_string()) {
    throw InputError("a press is a call or an object with \"name\", got {}", excerpt(spec));
  }
  const auto name = arguments["name"].get<std::string>();
  refuse_if_left_out(name);
  if (name.starts_with(kPresetPrefix)) return make_press(expand_preset(arguments), folder);
  arguments.erase("name");
  const auto info = press_registry().find(name);
  if (info == press_registry().end()) {
    std::vector<std::string> names;
    for (const auto& entry : press_registry()) names.push_back(entry.first);
    throw InputError("{}", unknown_name("press", name, names));
  }
  std::unique_ptr<Press> press = info->second.create();
  PressParams params(name, arguments, folder);
  press->declare(params);
  params.configure(*press);
  return press;
}

PressPtr make_press_from_call(std::string_view call) { return make_press(call); }

ScorerPtr make_scorer_from_call(std::string_view call) { return as_scorer(make_press(call)); }

}  // namespace kvbench::presses
