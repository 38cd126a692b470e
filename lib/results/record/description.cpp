#include "results/record/description.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "base/json.h"
#include "results/format/escape.h"
#include "results/record/json_fields.h"

namespace kvbench::results {
namespace {

// A fingerprint is these seven hashes, and then a letter for each diagnostic.
enum HashIndex : uint8_t {
  kModelHash,
  kPromptHash,
  kPressHash,
  kDecodingHash,
  kScoringHash,
  kSeedHash,
  kDtypeHash,
  kHashes
};
constexpr size_t kHashDigits = 8;
constexpr size_t kHashesSize = kHashes * kHashDigits;

std::string_view hash_in(std::string_view fingerprint, HashIndex index) {
  return fingerprint.size() < kHashesSize ? ""
                                          : fingerprint.substr(index * kHashDigits, kHashDigits);
}

struct Part {
  std::string_view key;
  Aspect aspect;
  // The key of a hash that covers this part. If that hash is equal, the part does not matter. If it
  // differs, the part explains why.
  std::string_view whole{};
  std::string_view name{};  // the key, if empty
};

// A hash comes before the parts that it covers. A key that is not listed counts as Aspect::kMethod.
constexpr auto kParts = std::to_array<Part>({
    {"tool", Aspect::kSubject, "", "the tool"},
    {"model", Aspect::kSubject, "", "the model"},
    {"model_name", Aspect::kSubject, "model", "the model"},
    {"stop_ids", Aspect::kMethod, "", "the model's end tokens in eos_token_id"},
    {"prompt", Aspect::kSample, "", "the prompt's tokens"},
    {"context", Aspect::kSample, "prompt", "the context"},
    {"question", Aspect::kSample, "prompt", "the question"},
    {"answer_prefix", Aspect::kSample, "prompt"},
    {"system", Aspect::kSample, "prompt"},
    {"protected", Aspect::kSample, "prompt"},
    {"history", Aspect::kSample, "prompt"},
    {"earlier_turns", Aspect::kSample, "prompt"},
    {"chat_template", Aspect::kSample, "prompt"},
    {"thinking", Aspect::kSample, "prompt"},
    {"truncation", Aspect::kSample, "prompt"},
    {"max_context_length", Aspect::kSample, "prompt"},
    {"press", Aspect::kSubject, "", "the press's revision"},
    {"decoding", Aspect::kMethod, "", "the decoding"},
    {"max_new_tokens", Aspect::kMethod, "decoding"},
    {"stop", Aspect::kMethod, "decoding"},
    {"ignore_eos", Aspect::kMethod, "decoding"},
    {"recompress", Aspect::kMethod, "decoding"},
    {"sampling.temperature", Aspect::kMethod, "decoding"},
    {"sampling.top_p", Aspect::kMethod, "decoding"},
    {"sampling.top_k", Aspect::kMethod, "decoding"},
    {"answers", Aspect::kGold, "", "the gold answers"},
    {"classes", Aspect::kSample, "", "the classes"},
    {"evidence", Aspect::kSample, "", "the evidence"},
    {"metrics", Aspect::kGold, "", "the row's metrics"},
    {"variant", Aspect::kMethod, "", "the variant"},
    {"metric", Aspect::kScorer, "", "the metric"},
    {"scorer_revision", Aspect::kScorer, "", "the scorer's revision"},
    {"seed_hash", Aspect::kSample, "", "the seed"},
    {"seed", Aspect::kSample, "seed_hash"},
    {"dtype_hash", Aspect::kSubject, "", "the dtype"},
    {"dtype", Aspect::kSubject, "dtype_hash"},
});

// Nothing if either lacks the part.
std::optional<bool> differs(const Description& one, const Description& other,
                            std::string_view key) {
  const auto first = one.find(std::string(key));
  const auto second = other.find(std::string(key));
  if (first == one.end() || second == other.end()) return std::nullopt;
  return first->second != second->second;
}

void compare_part(const Part& part, const Description& one, const Description& other,
                  Mismatches& found) {
  if (differs(one, other, part.key) != true || differs(one, other, part.whole) == false) return;
  constexpr size_t kLongestValue = 60;
  const std::string key(part.key);
  const bool is_hash = one.at(key).starts_with('#') || other.at(key).starts_with('#');
  const std::string values = fmt::format("{} vs. {}", abbreviated(one.at(key), kLongestValue),
                                         abbreviated(other.at(key), kLongestValue));
  const auto whole = std::ranges::find(found, part.whole, &Mismatch::key);
  if (whole != found.end()) {
    whole->details.push_back(is_hash ? key : fmt::format("{}: {}", key, values));
    return;
  }
  found.push_back({key, part.aspect, part.name.empty() ? key : std::string(part.name)});
  if (!is_hash) found.back().details.push_back(values);
}

std::string in_brackets(const std::vector<std::string>& details) {
  return details.empty() ? "" : fmt::format(" ({})", fmt::join(details, "; "));
}

std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

// Tasks are keyed by name, so that two configs are compared only on the tasks that both have. Paths
// differ between machines and are left out, since the samples show whether the files differ.
void add_task_keys(const Json& tasks, Description& settings) {
  std::map<std::string, int> seen;
  for (const Json& task : tasks) {
    if (!task.is_object()) continue;
    std::string name = text_of(task.value("name", Json()));
    if (const int count = ++seen[name]; count > 1) name += fmt::format("[{}]", count);
    for (const auto& [key, value] : task.items()) {
      if (key == "name" || key == "path" || key == "source") continue;
      settings[fmt::format("tasks.{}.{}", name, key)] = text_of(value);
    }
  }
}

// The listed keys say where a study runs, or which answers it asks for. Any other key, and so any
// new one, counts as deciding the answers.
bool decides_answers(std::string_view key) {
  constexpr auto kOthers = std::to_array<std::string_view>(
      {"model", "model_revision", "output", "device", "threads", "engine", "tasks", "presses",
       "compression_ratios", "token_budgets", "byte_budgets", "protocol", "diagnostics",
       "sampling.repeats", "precision"});
  return std::ranges::count(kOthers, key) == 0;
}

}  // namespace

Mismatches mismatches(const Description& one, const Description& other) {
  Mismatches found;
  for (const Part& part : kParts) compare_part(part, one, other, found);
  for (const auto& [key, value] : one) {
    if (std::ranges::count(kParts, key, &Part::key) > 0) continue;
    const Part part = key.starts_with("tasks.") ? Part{key, Aspect::kTaskKey, "prompt"}
                                                : Part{key, Aspect::kMethod};
    compare_part(part, one, other, found);
  }
  const auto decoding = std::ranges::find(found, "decoding", &Mismatch::key);
  if (decoding != found.end() && decoding->details.empty()) {
    decoding->details.emplace_back("max_new_tokens, stop, ignore_eos or sampling");
  }
  return found;
}

std::string whole_of(std::string_view key) {
  const auto* const part = std::ranges::find(kParts, key, &Part::key);
  return part == kParts.end() ? "" : std::string(part->whole);
}

bool needs_only_rescoring(const Mismatches& found) {
  return std::ranges::count(found, "scorer_revision", &Mismatch::key) > 0 &&
         std::ranges::all_of(found, &Mismatch::is_of_scoring);
}

std::string rescoring_advice(const Mismatches& found) {
  return needs_only_rescoring(found)
             ? "; run the older config again, which only scores its answers anew"
             : "";
}

std::string mismatch_names(const Mismatches& found) {
  std::vector<std::string> names(found.size());
  std::ranges::transform(found, names.begin(), &Mismatch::name);
  return fmt::format("{}", fmt::join(names, " and "));
}

std::string mismatch_details(const Mismatches& found) {
  std::vector<std::string> all;
  for (const Mismatch& one : found) all.insert(all.end(), one.details.begin(), one.details.end());
  return in_brackets(all);
}

std::string mismatch_text(const Mismatches& found) {
  std::vector<std::string> texts;
  texts.reserve(found.size());
  for (const Mismatch& one : found) texts.push_back(one.name + in_brackets(one.details));
  return fmt::format("{}", fmt::join(texts, " and "));
}

Description description_of(const Record& record) {
  Description description =
      description_in(Json::parse(record.description, nullptr, /*allow_exceptions=*/false));
  constexpr auto kFromFingerprint =
      std::to_array<std::pair<const char*, HashIndex>>({{"model", kModelHash},
                                                        {"press", kPressHash},
                                                        {"decoding", kDecodingHash},
                                                        {"seed_hash", kSeedHash},
                                                        {"dtype_hash", kDtypeHash}});
  for (const auto& [key, index] : kFromFingerprint) {
    const std::string_view hash = hash_in(record.fingerprint, index);
    if (!hash.empty()) description[key] = fmt::format("#{}", hash);
  }
  if (!record.prompt_hash.empty()) description["prompt"] = "#" + record.prompt_hash;
  description["model_name"] = record.cell.model;
  description["variant"] = record.cell.variant;
  description["metric"] = record.cell.metric;
  // A record of kvbench 0.1 has no description, but these parts follow from its other fields.
  description.try_emplace("answers", hash_value(hash_list(record.answers)));
  description.try_emplace("classes", hash_value(hash_list(record.classes)));
  description.try_emplace("scorer_revision", "1");
  return description;
}

Description settings_in(const Json& config, const Json& provenance) {
  Description settings{{"tool", "kvbench"}};
  const auto add = [&](const std::string& key, const Json& value) {
    if (decides_answers(key)) settings[key] = text_of(value);
  };
  for (const auto& [key, value] : config.items()) {
    if (!value.is_object()) {
      add(key, value);
    } else if (decides_answers(key)) {
      for (const auto& [name, inner] : value.items()) add(key + '.' + name, inner);
    }
  }
  add_task_keys(member(config, "tasks"), settings);
  const Json model = member(provenance, "model");
  if (model.contains("digest"))
    settings["model"] = hash_value(Hasher().add(text_of(model["digest"])));
  if (model.contains("stop_ids")) settings["stop_ids"] = text_of(model["stop_ids"]);
  return settings;
}

Description description_in(const Json& object) {
  Description description;
  if (!object.is_object()) return description;
  for (const auto& [key, value] : object.items()) description[key] = text_of(value);
  return description;
}

std::string short_hash(const Hasher& hasher) { return hasher.hex().substr(0, kHashDigits); }
std::string hash_value(const Hasher& hasher) { return '#' + short_hash(hasher); }

Hasher hash_list(const std::vector<std::string>& texts) {
  Hasher hasher;
  hasher.add(texts.size());
  for (const std::string& text : texts) hasher.add(text);
  return hasher;
}

bool has_diagnostics(std::string_view stored, std::string_view wanted) {
  return std::ranges::all_of(wanted.substr(std::min(kHashesSize, wanted.size())), [&](char letter) {
    return stored.find(letter, kHashesSize) != std::string_view::npos;
  });
}

std::string run_part_of(std::string_view fingerprint) {
  return model_part_of(fingerprint)
      .append(hash_in(fingerprint, kSeedHash))
      .append(hash_in(fingerprint, kDtypeHash));
}

std::string model_part_of(std::string_view fingerprint) {
  return std::string(hash_in(fingerprint, kModelHash));
}

uint64_t description_hash(const Record& record) {
  const std::hash<std::string_view> quick;
  Hasher hasher = hash_list(record.answers);
  hasher.add(hash_list(record.classes).value())
      .add(record.prompt_hash)
      .add(quick(record.description));
  for (const HashIndex index : {kModelHash, kDecodingHash, kSeedHash, kDtypeHash}) {
    hasher.add(hash_in(record.fingerprint, index));
  }
  return hasher.value();
}

}  // namespace kvbench::results
