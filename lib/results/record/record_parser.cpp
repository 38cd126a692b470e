#include "results/record/record_parser.h"

#include <simdjson.h>

#include "results/format/escape.h"
#include "results/record/fields.h"

// simdjson is used here because a predictions file can be gigabytes long.
namespace kvbench::results {
namespace {

using simdjson::dom::element;

// Each overload returns null, or else the kind of value that it expected.
const char* assign(element value, std::string& field) {
  std::string_view text;
  if (value.get(text) == simdjson::SUCCESS) {
    field.assign(text);
  } else if (value.is_number()) {
    field = simdjson::minify(value);
  } else {
    return "a text";
  }
  return nullptr;
}

const char* assign(element value, double& field) {
  return value.get(field) == simdjson::SUCCESS ? nullptr : "a number";
}

const char* assign(element value, int64_t& field) {
  if (value.get(field) == simdjson::SUCCESS) return nullptr;
  // Data frames write 4096 as 4096.0 once a column holds a null.
  constexpr double kLargestExact = 0x1p53;
  double number = 0;
  if (assign(value, number) != nullptr || !(std::abs(number) < kLargestExact)) return "an integer";
  field = static_cast<int64_t>(number);
  return static_cast<double>(field) == number ? nullptr : "an integer";
}

const char* assign(element value, bool& field) {
  return value.get(field) == simdjson::SUCCESS ? nullptr : "true or false";
}

const char* assign(element value, JsonText& field) {
  field.text = simdjson::minify(value);
  return nullptr;
}

template <typename T>
const char* assign(element value, std::optional<T>& field) {
  return assign(value, field.emplace());
}

const char* assign(element value, std::vector<std::string>& field) {
  simdjson::dom::array list;
  if (value.get(list) != simdjson::SUCCESS) return "a list of texts";
  for (const element item : list) {
    if (assign(item, field.emplace_back()) != nullptr) return "a list of texts";
  }
  return nullptr;
}

// Finds fields in one step each if they are asked for in the order of the line.
class Fields {
 public:
  explicit Fields(simdjson::dom::object object) : object_(object), next_(object.begin()) {}

  std::optional<element> find(std::string_view name) {
    auto field = next_;
    if (field == object_.end() || !field.key_equals(name)) {
      for (field = object_.begin(); field != object_.end() && !field.key_equals(name);) ++field;
      if (field == object_.end()) return std::nullopt;
    }
    const element value = field.value();
    next_ = ++field;
    return value.is_null() ? std::nullopt : std::optional(value);
  }

  // Leaves the field as it is if the line has none, or null.
  template <typename T>
  bool read(std::string_view name, T& field) {
    const std::optional<element> value = find(name);
    if (!value) return false;
    if (const char* expected = assign(*value, field)) {
      throw InputError("\"{}\" must be {}", name, expected);
    }
    return true;
  }

 private:
  simdjson::dom::object object_;
  simdjson::dom::object::iterator next_;
};

// A number that was not finite is null in JSON. Such a metric is left out.
void read_metrics(element value, Record& record) {
  simdjson::dom::object metrics;
  if (value.get(metrics) != simdjson::SUCCESS) throw InputError("\"metrics\" must be an object");
  for (const auto [name, metric] : metrics) {
    double number = 0;
    simdjson::dom::array list;
    if (metric.get(number) == simdjson::SUCCESS) {
      record.metrics.emplace(name, number);
    } else if (metric.get(list) == simdjson::SUCCESS) {
      std::vector<double> numbers;
      numbers.reserve(list.size());
      for (const element item : list) {
        if (item.get(number) == simdjson::SUCCESS) numbers.push_back(number);
      }
      if (numbers.size() == list.size()) record.layer_metrics.emplace(name, std::move(numbers));
    }
  }
}

void require(bool present, std::string_view name) {
  if (!present) throw InputError("\"{}\" is missing", name);
}

void read_outcome(Fields& fields, Record& record) {
  std::string status;
  require(fields.read("status", status), "status");
  fields.read("error", record.error);
  if (status == "error") {
    if (record.error.empty()) record.error = "no cause was recorded";
    return;
  }
  if (status != "ok") throw InputError(R"("status" must be "ok" or "error")");
  record.error.clear();
  visit_outcome_fields(record, [&](std::string_view name, auto& field) {
    require(fields.read(name, field) || name != "score", name);
  });
  if (!has_possible_score(record)) {
    throw InputError("\"score\" must be between 0 and 100, got {}", record.score);
  }
  if (const auto metrics = fields.find("metrics")) read_metrics(*metrics, record);
}

void read_record(Fields fields, Record& record) {
  int64_t version = 0;
  require(fields.read("format_version", version), "format_version");
  check_format_version(version);
  const auto read = [&](std::string_view name, auto& field) { fields.read(name, field); };
  read_cell_fields(record.cell, read);
  visit_sample_fields(record, read);
  if (const auto description = fields.find("description")) {
    if (!description->is_object()) throw InputError("\"description\" must be an object");
    record.description = simdjson::minify(*description);
  }
  require(!record.cell.cell_id.empty(), "cell_id");
  require(!record.cell.press.empty(), "press");
  require(!record.sample_id.empty(), "sample_id");
  if (record.turn < 0) throw InputError("\"turn\" must be at least 0, got {}", record.turn);
  if (record.cell.label.empty()) record.cell.label = record.cell.press;
  read_outcome(fields, record);
}

}  // namespace

struct RecordParser::Buffers {
  simdjson::dom::parser parser;
  const Record blank{};
  Record record;
};

RecordParser::RecordParser() : buffers_(std::make_unique<Buffers>()) {}
RecordParser::~RecordParser() = default;

const Record& RecordParser::parse(std::string_view line) {
  element root;
  simdjson::error_code fault = buffers_->parser.parse(line.data(), line.size()).get(root);
  if (fault == simdjson::UTF8_ERROR) fault = buffers_->parser.parse(valid_utf8(line)).get(root);
  if (fault != simdjson::SUCCESS) {
    throw NotJson("the line is not JSON ({})", simdjson::error_message(fault));
  }
  simdjson::dom::object object;
  if (root.get(object) != simdjson::SUCCESS) throw InputError("the line is not a JSON object");
  buffers_->record = buffers_->blank;  // a copy keeps the strings' storage
  read_record(Fields(object), buffers_->record);
  return buffers_->record;
}

}  // namespace kvbench::results
