#include "tasks/file_samples.h"

#include <algorithm>
#include <map>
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
      entries_.push_back({std::move(key), table, place, member});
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
