#include "tasks/columns.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "base/params.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/messages.h"
#include "tasks/options.h"

namespace kvbench::tasks {
namespace {

std::vector<std::string> texts_of(const Json& list) {
  std::vector<std::string> texts;
  for (const Json& item : list) {
    texts.push_back(cell_text(item));
    // A blank text would be found in any prediction and any context.
    if (trim(texts.back()).empty()) throw InputError("must not be or hold a blank text");
  }
  return texts;
}

// The names under which a record holds what kvbench measures, scores or weighs.
bool is_reserved(std::string_view name) {
  static const std::vector<std::string_view> measured = split_words(
      "score weight kl top1_flips attention_loss evidence_kept cache_heads kept_share "
      "peak_head_entries flatness lazy_mass recovery measured_ratio scored_tokens context_tokens "
      "truncated_tokens new_tokens loops read_budget budget_entries bounded_bytes");
  return std::ranges::count(measured, name) > 0 || name.starts_with("score_") ||
         name.starts_with("weight_") || name.starts_with("pass@") || name.ends_with("cache_bytes");
}

std::map<std::string, double> numbers_of(const Json& value) {
  if (!value.is_object() || !std::ranges::all_of(value, &Json::is_number)) {
    throw InputError("must be an object of numbers, got {}", excerpt(value));
  }
  for (const auto& [name, number] : value.items()) {
    if (!is_reserved(name)) continue;
    throw InputError("holds {}, a name that is reserved for kvbench's own measures; rename it",
                     excerpt(name));
  }
  return value.get<std::map<std::string, double>>();
}

template <typename T>
void add_column(Params& columns, const char* name, T& field, T (*read)(const Json&)) {
  columns.add({.name = name,
               .set = [&field, read](const Json& value) { field = read(value); },
               .get = [&field] { return Json(field); }});
}

Params columns_of(Sample& sample) {
  Params columns;
  add_column(columns, "context", sample.context, cell_text);
  columns.require();
  add_column(columns, "question", sample.question, cell_text);
  columns.require();
  add_column(columns, "answer_prefix", sample.answer_prefix, cell_text);
  add_column(columns, "answer", sample.answers, texts_of);
  columns.require();
  columns.add("max_new_tokens", sample.max_new_tokens, between(1, kMostTokens), "");
  add_column(columns, "task", sample.key.subtask, cell_text);
  add_column(columns, "evidence", sample.evidence, texts_of);
  add_column(columns, "sample_id", sample.key.id, cell_text);
  columns.add("context_length", sample.key.context_length, between(0, kMostTokens), "");
  columns.add("stop", sample.stop, Choices{}, "");
  columns.add("ignore_eos", sample.ignore_eos, "");
  add_column(columns, "metrics", sample.metrics, numbers_of);
  columns.add({.name = "system",
               .set = [&sample](const Json& value) { sample.system = content_text(value); },
               .get = [&sample] { return sample.system ? Json(*sample.system) : Json(); }});
  add_column(columns, "protected", sample.protected_pieces, texts_of);
  return columns;
}

// SQuAD's answers are {"text": [...], "answer_start": [...]}, or a list of such objects.
std::optional<Json> squad_texts(const Json& value) {
  Json texts = Json::array();
  for (const Json& answer : value.is_array() ? value : Json::array({value})) {
    if (!answer.is_object() || !answer.contains("text")) return std::nullopt;
    const Json& text = answer.at("text");
    for (const Json& one : text.is_array() ? text : Json::array({text})) texts.push_back(one);
  }
  return texts;
}

// pandas writes 42 as 42.0 if its column has a missing value. But if the context spells the same
// text, as in "Python 3.0", the ".0" is meant.
bool is_padded_integer(std::string_view text, std::string_view context) {
  if (!text.ends_with(".0") || contains(context, text)) return false;
  skip(text, "-");
  return text.size() > 2 && text.find_first_not_of("0123456789") == text.size() - 2;
}

// The field's type says how the cell is read, since the cells of a CSV file have no type.
Json cell_for(const Params::Entry& field, const Row& row, const std::string& column) {
  if (field.name == "system") return *row.find(column);
  const Json kind = field.get();
  if (kind.is_string()) return row.text(column);
  return kind.is_array() ? row.list(column) : row.value(column);
}

void set_field(const Params::Entry& field, const Json& cell, const std::string& column) {
  try {
    field.set(cell);
  } catch (const InputError& error) {
    throw InputError("{} {}", column, error.what());
  }
}

}  // namespace

std::vector<std::string> column_names() {
  Sample sample;
  const Params columns = columns_of(sample);
  std::vector<std::string> names(columns.entries().size());
  std::ranges::transform(columns.entries(), names.begin(), &Params::Entry::name);
  names.insert(names.end(), {"turns", "messages"});
  return names;
}

bool is_taken(const ColumnMap& renamed, const std::string& name) {
  return !renamed.contains(name) && std::ranges::any_of(renamed, [&](const auto& pair) {
    return column_key(pair.second) == name;
  });
}

Json answers_in(const Row& row, const std::string& column, std::string_view context) {
  Json answers = row.list(column);
  if (row.is_typed()) return squad_texts(answers).value_or(answers);
  const std::string cell(trim(row.text(column)));
  if (is_padded_integer(cell, context)) return Json::array({cell.substr(0, cell.size() - 2)});
  const bool is_squad = (cell.starts_with('{') || cell.starts_with("[{")) &&
                        (contains(cell, "answer_start") || contains(cell, "'text':"));
  return is_squad ? squad_texts(row.value(column)).value_or(answers) : answers;
}

void read_columns(const Row& row, const ColumnMap& renamed, Sample& sample,
                  const std::function<bool(std::string_view)>& wanted) {
  const Params columns = columns_of(sample);
  for (const Params::Entry& field : columns.entries()) {
    if (!wanted(field.name)) continue;
    const bool is_renamed = renamed.contains(field.name);
    const std::string& column = is_renamed ? renamed.at(field.name) : field.name;
    if (!row.has_column(column) && (field.required || is_renamed)) {
      throw InputError(R"({}; name yours with "columns": {{"{}": NAME}})",
                       row.describe_lack(column), field.name);
    }
    if (!field.required && (is_taken(renamed, field.name) || !row.has(column))) continue;
    const bool is_answer = field.name == "answer";
    set_field(field,
              is_answer ? answers_in(row, column, sample.context) : cell_for(field, row, column),
              column);
  }
}

Sample prepared_prompt(const Row& row) {
  Sample sample;
  const Params columns = columns_of(sample);
  for (const Params::Entry& field : columns.entries()) {
    const bool is_optional = field.name == "question" || field.name == "answer_prefix";
    if (field.name == "context" || field.name == "max_new_tokens" ||
        (is_optional && row.has(field.name))) {
      set_field(field, cell_for(field, row, field.name), field.name);
    }
  }
  return sample;
}

Json cells_of(Sample sample) { return columns_of(sample).values(); }

}  // namespace kvbench::tasks
