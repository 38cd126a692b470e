#include "presses/user/score_script.h"

#include "base/io/files.h"
#include "base/json.h"
#include "base/suggest.h"
#include "model/safetensors.h"
#include "presses/user/user_scores.h"

namespace kvbench::presses {
namespace {

const std::map<std::string, int64_t LayerPlace::*> kNumberInputs{{"layer", &LayerPlace::index},
                                                                 {"layers", &LayerPlace::layers}};

bool is_tensor_input(const std::string& name) {
  return std::ranges::count(tensor_input_names(), name) > 0;
}

Choices input_names() {
  Choices names = tensor_input_names();
  for (const auto& input : kNumberInputs) names.push_back(input.first);
  return names;
}

// kvpress's presses get their budget under the first name, and a port may expect the same.
bool is_named_as_budget(const std::string& name) {
  return name == "compression_ratio" || name == "token_budget";
}

uint64_t hash_of_file(const std::filesystem::path& file) {
  return Hasher().add(read_bytes(file, model::kLargestTensorFile)).value();
}

}  // namespace

ScoreScript::ScoreScript(const std::string& file, const std::string& text)
    : folder_(std::filesystem::absolute(file).parent_path()), script_(file, text, "score") {
  for (const model::Script::Argument& argument : script_.arguments()) {
    const std::string& name = argument.name;
    const bool is_tensor = std::holds_alternative<Tensor>(argument.value);
    if (is_tensor_input(name)) {
      if (!is_tensor) throw script_.in_signature(name + " is an input, and a tensor");
    } else if (kNumberInputs.contains(name)) {
      if (is_tensor || std::holds_alternative<int64_t>(argument.value)) continue;
      throw script_.in_signature(name + " is an input, and an int");
    } else if (is_tensor) {
      throw script_.in_signature(fmt::format("{} (a parameter needs a type, as in {}: int = 4)",
                                             unknown_name("input", name, input_names()), name));
    } else if (is_reserved_key(name)) {
      throw script_.in_signature("a parameter cannot be called " + name);
    }
  }
}

void ScoreScript::hash_literal_files(Hasher& hasher) {
  for (const model::Script::FileRead& read : script_.file_reads()) {
    std::error_code ignored;
    if (!read.literal || !std::filesystem::exists(*read.literal, ignored)) continue;
    hasher.add(hash_of_file(*read.literal));
    hashed_files_.push_back(*read.literal);
  }
}

bool ScoreScript::declare_file(const model::Script::Argument& argument, PressParams& params) {
  const auto* fallback = std::get_if<std::string>(&argument.value);
  if (fallback == nullptr) return false;
  const Json given = params.next_argument(argument.name);
  const Json value = given.is_null() ? Json(*fallback) : given;
  if (!value.is_string() || value.get_ref<const std::string&>().empty() ||
      is_plain_word(value.get<std::string>())) {
    return false;
  }
  PressFile& file = files_[argument.name];
  params.add_file(argument.name, file, hash_of_file, "It is a file that the script reads.");
  if (given.is_null()) params.entries().back().set((folder_ / *fallback).string());
  hashed_files_.push_back(file.location);
  return true;
}

void ScoreScript::declare(PressParams& params) {
  for (const model::Script::Argument& argument : script_.arguments()) {
    const std::string& name = argument.name;
    if (kNumberInputs.contains(name) || declare_file(argument, params)) continue;
    const auto add = [&]<typename T>(const T& value) {
      if constexpr (!std::is_same_v<T, Tensor>) {
        constexpr std::string_view kHelp = "It is a parameter of the script.";
        auto& field = parameters_[name].emplace<std::optional<T>>();
        if (argument.has_default && !is_named_as_budget(name)) field = value;
        if constexpr (std::is_same_v<T, bool>) {
          params.add(name, field, kHelp);
        } else {
          params.add(name, field, std::conditional_t<std::is_arithmetic_v<T>, Range, Choices>{},
                     kHelp);
        }
      }
    };
    std::visit(add, argument.value);
  }
}

void ScoreScript::validate() const {
  for (const auto& [name, parameter] : parameters_) {
    if (!std::visit([](const auto& field) { return field.has_value(); }, parameter)) {
      if (is_named_as_budget(name)) {
        throw InputError(
            "the script has a parameter {0}, but a script never gets the cell's budget: it scores "
            "once for all budgets. Remove the parameter, or give it a fixed value, as in {0}=...",
            name);
      }
      throw InputError("{} is a parameter of the script, and needs a value", name);
    }
    const auto* text = std::get_if<std::optional<std::string>>(&parameter);
    if (text != nullptr && !is_plain_word(**text)) {
      throw InputError("{} must be one word, got {:?}", name, **text);
    }
  }
  for (const auto& [name, file] : files_) {
    if (file.exists()) continue;
    throw InputError("{} must be one word or the path of a file, and there is no file {:?}", name,
                     file.location);
  }
  for (const model::Script::FileRead& read : script_.file_reads()) {
    if (read.literal || !files_.empty()) continue;
    throw InputError(
        "{}: from_file reads a file that no parameter names, so a change of it would go unnoticed; "
        "give its path in a parameter of type str, as in table=./table.bin",
        read.place);
  }
}

bool ScoreScript::reads_hidden() const {
  return std::ranges::count(script_.arguments(), "hidden", &model::Script::Argument::name) > 0;
}

bool ScoreScript::reads_queries() const {
  return std::ranges::any_of(script_.arguments(), needs_queries, &model::Script::Argument::name);
}

Scores ScoreScript::score(LayerView& layer, uint64_t seed) const {
  std::vector<model::Script::Value> values;
  for (const model::Script::Argument& argument : script_.arguments()) {
    if (is_tensor_input(argument.name)) {
      values.emplace_back(tensor_input(argument.name, layer));
    } else if (kNumberInputs.contains(argument.name)) {
      const int64_t number = layer.place().*kNumberInputs.at(argument.name);
      // An argument without a type is a tensor.
      if (std::holds_alternative<Tensor>(argument.value)) {
        values.emplace_back(at::full({}, number));
      } else {
        values.emplace_back(number);
      }
    } else if (files_.contains(argument.name)) {
      values.emplace_back(files_.at(argument.name).location);
    } else {
      std::visit([&](const auto& field) { values.emplace_back(*field); },
                 parameters_.at(argument.name));
    }
  }
  const Tensor result = script_.call(values, layer.device(), seed, hashed_files_);
  try {
    return to_scores(result, layer);
  } catch (const RunError& error) {
    throw script_.in_result(error.what());
  }
}

}  // namespace kvbench::presses
