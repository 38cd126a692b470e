#include "tasks/file_samples.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>
#include <utility>

#include "base/hash.h"
#include "base/json.h"

namespace kvbench::tasks {
namespace {

std::string context_id_of(const Sample& sample) {
  // Each row without a context gets its own id, so that the statistics count it as independent.
  if (sample.context.empty()) return Hasher().add("").add(sample.key.id).hex();
  Hasher id;
  id.add(sample.context);
  if (sample.system) id.add("system").add(*sample.system);
  for (const std::string& piece : sample.protected_pieces) id.add("protected").add(piece);
  return id.hex();
}

SampleOutline outline_of(const Sample& sample) {
  if (sample.later_turns.empty()) return {};
  SampleOutline outline{.scored_turns = sample.answers.empty() ? 0 : 1};
  for (int64_t later = 0; later < std::ssize(sample.later_turns); ++later) {
    if (sample.later_turns[later].answers.empty()) continue;
    outline.turns = later + 2;
    ++outline.scored_turns;
  }
  return outline;
}

void hash_texts(const std::vector<std::string>& texts, Hasher& hash) {
  hash.add(texts.size());
  for (const std::string& text : texts) hash.add(text);
}

void hash_optional(const std::optional<std::string>& text, Hasher& hash) {
  hash.add(text ? 1 : 0).add(text.value_or(""));
}

struct SamplePart {
  const char* key;
  void (*add)(const Sample& turn, Hasher& hash);
};

// The context's id is a hash of the context already.
constexpr auto kSampleParts = std::to_array<SamplePart>({
    {"context", [](const Sample& turn, Hasher& hash) { hash.add(turn.key.context_id); }},
    {"question", [](const Sample& turn, Hasher& hash) { hash.add(turn.question); }},
    {"answer_prefix", [](const Sample& turn, Hasher& hash) { hash.add(turn.answer_prefix); }},
    {"system", [](const Sample& turn, Hasher& hash) { hash_optional(turn.system, hash); }},
    {"protected",
     [](const Sample& turn, Hasher& hash) { hash_texts(turn.protected_pieces, hash); }},
    {"earlier_turns",
     [](const Sample& turn, Hasher& hash) { hash_optional(turn.gold_reply, hash); }},
    {"max_new_tokens", [](const Sample& turn, Hasher& hash) { hash.add(turn.max_new_tokens); }},
    {"stop", [](const Sample& turn, Hasher& hash) { hash_texts(turn.stop, hash); }},
    {"ignore_eos", [](const Sample& turn, Hasher& hash) { hash.add(turn.ignore_eos ? 1 : 0); }},
    {"answers", [](const Sample& turn, Hasher& hash) { hash_texts(turn.answers, hash); }},
    {"classes", [](const Sample& turn, Hasher& hash) { hash_texts(turn.classes, hash); }},
    {"evidence", [](const Sample& turn, Hasher& hash) { hash_texts(turn.evidence, hash); }},
    {"metrics",
     [](const Sample& turn, Hasher& hash) {
       hash.add(turn.metrics.size());
       for (const auto& [name, value] : turn.metrics)
         hash.add(name).add(std::bit_cast<uint64_t>(value));
     }},
});

std::vector<uint64_t> hash_parts(const Sample& sample) {
  std::vector<uint64_t> hashes;
  hashes.reserve(kSampleParts.size());
  for (const SamplePart& part : kSampleParts) {
    Hasher hash;
    part.add(sample, hash);
    for (const Sample& turn : sample.later_turns) part.add(turn, hash);
    hashes.push_back(hash.value());
  }
  return hashes;
}

}  // namespace

void FileSamples::add(const std::filesystem::path& path, const RowReader& reader) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) {
    throw InputError("{}: must be a regular file, since it is read twice", path.string());
  }
  const auto table =
      std::make_shared<const Table>(Table{{path, {.columns = reader.columns}}, reader.read});
  std::map<std::string, int64_t> lines_by_id;
  table->file.scan([&](const Row& row, const RowPlace& place) {
    std::vector<Sample> samples = reader.read(row);
    if (!samples.empty()) unused_.add(row, reader.ignored_columns);
    for (size_t member = 0; member < samples.size(); ++member) {
      SampleKey& key = samples[member].key;
      if (!reader.accept(key)) continue;
      const auto [earlier, is_new] = lines_by_id.emplace(key.id, place.line);
      if (!is_new) {
        throw InputError("the sample_id {} is also that of line {}", excerpt(key.id),
                         earlier->second);
      }
      key.context_id = context_id_of(samples[member]);
      answer_.apply(samples[member]);
      entries_.push_back(
          {key, table, place, member, outline_of(samples[member]), hash_parts(samples[member])});
    }
    return !reader.is_full();
  });
}

void FileSamples::group_by_context() {
  std::map<std::string, size_t> ranks;
  for (const Entry& entry : entries_) ranks.emplace(entry.key.context_id, ranks.size());
  std::ranges::stable_sort(entries_, {},
                           [&](const Entry& entry) { return ranks[entry.key.context_id]; });
}

PartHashes FileSamples::varying_parts() const {
  PartHashes hashes;
  for (size_t part = 0; part < kSampleParts.size(); ++part) {
    Hasher all;
    bool varies = false;
    for (const Entry& entry : entries_) {
      all.add(entry.parts[part]);
      varies |= entry.parts[part] != entries_.front().parts[part];
    }
    if (varies) hashes[kSampleParts.at(part).key] = all.value();
  }
  return hashes;
}

Sample FileSamples::at(int64_t index) const {
  const Entry& entry = entries_[index];
  Sample sample;
  entry.table->file.revisit(entry.place, [&](const Row& row) {
    sample = std::move(entry.table->read(row).at(entry.member));
  });
  sample.key = entry.key;
  for (Sample& turn : sample.later_turns) turn.key = entry.key;
  answer_.apply(sample);
  return sample;
}

}  // namespace kvbench::tasks
