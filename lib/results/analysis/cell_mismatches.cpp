#include "results/analysis/cell_mismatches.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace kvbench::results {
namespace {

// Another tool's results have no predictions.jsonl, so only the cell and the digest describe them.
Description description_without_record(const CellResults& cell, const RecordDigest& record) {
  Description description{{"model_name", cell.info.model},
                          {"variant", cell.info.variant},
                          {"metric", cell.info.metric},
                          {"answers", '#' + fmt::format("{:016x}", record.answers).substr(0, 8)}};
  if (record.prompt != 0) description["prompt"] = hash_value(Hasher().add(record.prompt));
  return description;
}

void add_new(Mismatches more, Mismatches& found) {
  for (Mismatch& mismatch : more) {
    if (std::ranges::count(found, mismatch.key, &Mismatch::key) > 0) continue;
    found.push_back(std::move(mismatch));
  }
}

}  // namespace

Description description_of(const CellResults& cell, const RecordDigest& record,
                           const Description& settings) {
  Description description = cell.predictions_file.empty() ? description_without_record(cell, record)
                                                          : description_of(cell.read(record));
  if (cell.scorer_revision > 0)
    description["scorer_revision"] = std::to_string(cell.scorer_revision);
  description.insert(settings.begin(), settings.end());
  return description;
}

Mismatches mismatches(const CellResults& one, const Description& settings_of_one,
                      const CellResults& other, const Description& settings_of_other,
                      bool by_text) {
  if (one.scored.empty() || other.scored.empty()) return {};
  const auto compare = [&](const RecordDigest& record, const RecordDigest& twin,
                           bool is_one_sample) {
    Description description = description_of(one, record, settings_of_one);
    if (one.info.cell_id != other.info.cell_id) description.erase("press");
    // The protocol is part of the hashes of the decoding and of the prompt.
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
  std::map<std::tuple<uint64_t, int64_t, int64_t>, const RecordDigest*> twins;
  if (one.info.subtask == other.info.subtask &&
      one.info.context_length == other.info.context_length) {
    for (const RecordDigest& record : other.scored) twins[record.answer()] = &record;
  }
  Mismatches found;
  bool has_compared = false;
  for (const RecordDigest& record : one.scored) {
    const auto twin = twins.find(record.answer());
    if (twin == twins.end()) continue;
    if (has_compared && record.description == twin->second->description) continue;
    add_new(compare(record, *twin->second, /*is_one_sample=*/true), found);
    has_compared = true;
  }
  return has_compared ? found
                      : compare(one.scored.front(), other.scored.front(), /*is_one_sample=*/false);
}

}  // namespace kvbench::results
