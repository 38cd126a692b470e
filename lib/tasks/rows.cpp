#include "tasks/rows.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/params.h"
#include "base/suggest.h"
#include "base/utf8.h"
#include "tasks/options.h"

namespace kvbench {
namespace {

constexpr int64_t kDefaultNewTokens = 64;

// Spreadsheets and data frames turn a text that looks like a number into one.
std::string text_of(const Json& value) {
  if (value.is_structured() || value.is_null()) {
    throw InputError("must be a text or a number, got {}", excerpt(value));
  }
  if (value.is_number_float() && std::abs(value.get<double>()) >= 0x1p53) {
    throw InputError("has too many digits for a number; put it in quotes");
  }
  return call_text(value);
}

std::vector<std::string> texts_of(const Json& value) {
  std::vector<std::string> texts;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    texts.push_back(text_of(item));
    // It would be found in any prediction and any context.
    if (trim(texts.back()).empty()) throw InputError("must not be or hold a blank text");
  }
  return texts;
}

std::map<std::string, double> numbers_of(const Json& value) {
  if (!value.is_object() || !std::ranges::all_of(value, &Json::is_number)) {
    throw InputError("must be an object of numbers, got {}", excerpt(value));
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
  columns.add("context", sample.context, Choices{}, "");
  add_column(columns, "question", sample.question, text_of);
  add_column(columns, "answer_prefix", sample.answer_prefix, text_of);
  add_column(columns, "answer", sample.answers, texts_of);
  columns.add("max_new_tokens", sample.max_new_tokens, between(1, kMostTokens), "");
  add_column(columns, "task", sample.key.subtask, text_of);
  add_column(columns, "evidence", sample.evidence, texts_of);
  add_column(columns, "sample_id", sample.key.id, text_of);
  columns.add("context_length", sample.key.context_length, between(0, kMostTokens), "");
  columns.add("stop", sample.stop, Choices{}, "");
  columns.add("ignore_eos", sample.ignore_eos, "");
  add_column(columns, "metrics", sample.metrics, numbers_of);
  return columns;
}

Json known_cells(const Json& row, const Params& columns) {
  if (!row.is_object()) throw InputError("a row must be an object, got {}", excerpt(row));
  Json cells = Json::object();
  std::vector<std::string> others;
  for (const auto& [key, value] : row.items()) {
    const std::string name = to_lower(trim(key));
    if (std::ranges::count(columns.entries(), name, &Params::Entry::name) == 0) {
      others.push_back(key);
    } else if (!value.is_null() && !cells.emplace(name, Json(value)).second) {
      throw InputError("the column {} appears twice", name);
    }
  }
  for (const char* name : {"context", "question", "answer"}) {
    if (cells.contains(name)) continue;
    const auto similar = std::ranges::find_if(
        others, [&](const std::string& other) { return !suggestion(other, {name}).empty(); });
    throw InputError("the row has no {}{}", name,
                     similar == others.end() ? "" : "; rename " + excerpt(*similar));
  }
  return cells;
}

void complete(Sample& sample, bool has_evidence) {
  if (sample.context.empty()) throw InputError("context must not be empty");
  if (sample.answers.empty()) throw InputError("answer must not be an empty list");
  AnswerOptions{.stop = sample.stop}.check();
  const auto is_in_context = [&](const std::string& piece) {
    return sample.context.find(piece) != std::string::npos;
  };
  for (const std::string& piece : sample.evidence) {
    if (is_in_context(piece)) continue;
    throw InputError("evidence {} is not in the context", excerpt(piece));
  }
  if (!has_evidence) {
    std::ranges::copy_if(sample.answers, std::back_inserter(sample.evidence), is_in_context);
  }
  sample.key.context_id = Hasher().add(sample.context).hex();
}

}  // namespace

Sample row_to_sample(const Json& row, std::string_view place) {
  Sample sample{.max_new_tokens = kDefaultNewTokens};
  const Params columns = columns_of(sample);
  const auto with_place = [place](const auto& step) {
    try {
      return step();
    } catch (const InputError& error) {
      throw InputError("{}: {}", place, error.what());
    }
  };
  const Json cells = with_place([&] { return known_cells(row, columns); });
  columns.apply(place, cells);
  with_place([&] { complete(sample, cells.contains("evidence")); });
  return sample;
}

Json sample_to_row(const Sample& sample) {
  if (!sample.continuation.empty()) {
    throw InputError("{} is a window of tokens with no question, so it has no row", sample.key.id);
  }
  Sample copy = sample;
  return columns_of(copy).values();
}

}  // namespace kvbench
