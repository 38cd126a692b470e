#include "results/analysis/cell_mismatches.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "results/record/record_reader.h"

namespace kvbench::results {
namespace {

// Another tool's results have no record, so the cell and the observation say all that is known.
Description description_without_record(const CellResults& cell, const Observation& line) {
  Description description{{"model_name", cell.info.model},
                          {"variant", cell.info.variant},
                          {"metric", cell.info.metric},
                          {"answers", '#' + fmt::format("{:016x}", line.answers).substr(0, 8)}};
  if (line.prompt != 0) description["prompt"] = hash_value(Hasher().add(line.prompt));
  return description;
}

void add_new(Mismatches more, Mismatches& found) {
  for (Mismatch& mismatch : more) {
    if (std::ranges::count(found, mismatch.key, &Mismatch::key) > 0) continue;
    found.push_back(std::move(mismatch));
  }
}

}  // namespace

Description description_of(const CellResults& cell, const Observation& line,
                           const Description& settings) {
  Description description =
      cell.record_file.empty()
          ? description_without_record(cell, line)
          : description_of(read_record_at(Descriptor(cell.record_file, O_RDONLY), line.line));
  if (cell.scorer_revision > 0)
    description["scorer_revision"] = std::to_string(cell.scorer_revision);
  description.insert(settings.begin(), settings.end());
  return description;
}

Mismatches mismatches(const CellResults& one, const Description& settings_of_one,
                      const CellResults& other, const Description& settings_of_other,
                      bool by_text) {
  if (one.scored.empty() || other.scored.empty()) return {};
  const auto compare = [&](const Observation& line, const Observation& twin, bool is_one_sample) {
    Description description = description_of(one, line, settings_of_one);
    if (one.info.cell_id != other.info.cell_id) description.erase("press");
    // The protocol goes into the hashes of both.
    const bool is_one_protocol = one.info.protocol == other.info.protocol;
    if (!is_one_protocol) description.erase("decoding");
    if (by_text || !is_one_sample || !is_one_protocol) description.erase("prompt");
    if (!is_one_sample) {
      for (const char* key :
           {"context", "question", "answer_prefix", "answers", "classes", "evidence", "metrics"}) {
        description.erase(key);
      }
    }
    Mismatches found = mismatches(description, description_of(other, twin, settings_of_other));
    std::erase_if(found, [](const Mismatch& part) { return part.aspect == Aspect::kTaskKey; });
    return found;
  };

  // The context's id is left out, since editing the context changes it.
  std::map<std::pair<uint64_t, int64_t>, const Observation*> twins;
  if (one.info.subtask == other.info.subtask &&
      one.info.context_length == other.info.context_length) {
    for (const Observation& line : other.scored) twins[{line.sample, line.repeat}] = &line;
  }
  Mismatches found;
  bool has_compared = false;
  for (const Observation& line : one.scored) {
    const auto twin = twins.find({line.sample, line.repeat});
    if (twin == twins.end()) continue;
    if (has_compared && line.description == twin->second->description) continue;
    add_new(compare(line, *twin->second, /*is_one_sample=*/true), found);
    has_compared = true;
  }
  return has_compared ? found
                      : compare(one.scored.front(), other.scored.front(), /*is_one_sample=*/false);
}

}  // namespace kvbench::results
