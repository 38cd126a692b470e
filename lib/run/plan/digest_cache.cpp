#include "run/plan/digest_cache.h"

#include <string_view>
#include <utility>

#include "base/errors.h"
#include "base/hash.h"
#include "base/io/files.h"
#include "base/json.h"
#include "run/build_id.h"

namespace kvbench::run {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDigestFile = ".samples";
constexpr int64_t kFewestCachedTokens = 100'000;

void visit_digest_fields(auto& digest, const auto& visit) {
  const auto each = [&](auto&... field) { (visit(field), ...); };
  each(digest.sample.id, digest.sample.context_id, digest.sample.subtask,
       digest.sample.context_length, digest.prompt, digest.decoding, digest.scoring,
       digest.description, digest.passes_limit, digest.positions, digest.context_tokens,
       digest.answer_length, digest.may_end_early, digest.starts_in_trace,
       digest.forbids_empty_answer, digest.turn, digest.is_scored, digest.follows);
}

// The file starts with this, which shows both that it is whole and that it is of this study.
std::string seal_of(const Workload& workload, std::string_view body) {
  return Hasher().add(workload.cache_key).add(body).hex();
}

}  // namespace

std::string digest_cache_key(const Plan& plan, const Workload& workload) {
  Json config = resolved_config(plan.config());
  for (const char* key : {"output", "device", "threads", "engine"}) config.erase(key);
  Hasher key;
  key.add(build_id())
      .add(dump_json({config, workload.description, workload.data, workload.groups}));
  // The model's digest does not cover its tokenizer, so a bundle that was written anew is a new
  // one.
  std::error_code unknown;
  key.add(fs::last_write_time(plan.bundle().path(), unknown).time_since_epoch().count());
  return key.add(fs::file_size(plan.bundle().path(), unknown)).hex();
}

bool read_cached_digests(const fs::path& folder, Workload& workload) {
  std::error_code absent;
  if (!fs::is_regular_file(folder / kDigestFile, absent)) return false;
  try {
    const std::string bytes = read_bytes(folder / kDigestFile);
    const std::string_view body = std::string_view(bytes).substr(bytes.find('\n') + 1);
    if (!bytes.starts_with(seal_of(workload, body))) return false;
    const Json groups = Json::from_cbor(body);
    std::vector<std::vector<InputDigest>> inputs = workload.inputs;
    for (size_t at = 0; at < workload.groups.size(); ++at) {
      std::vector<InputDigest>& digests = inputs[workload.groups[at]];
      digests.clear();
      for (const Json& values : groups.at(at)) {
        size_t next = 0;
        visit_digest_fields(digests.emplace_back(),
                            [&](auto& field) { values.at(next++).get_to(field); });
      }
    }
    workload.inputs = std::move(inputs);
    return true;
  } catch (const InputError&) {
    return false;
  } catch (const Json::exception&) {
    return false;
  }
}

void cache_digests(const Workload& workload, const fs::path& folder) {
  int64_t tokens = 0;
  for (const size_t group : workload.groups) {
    for (const InputDigest& digest : workload.inputs[group]) tokens += digest.context_tokens;
  }
  if (workload.cache_key.empty() || tokens < kFewestCachedTokens) return;
  Json groups = Json::array();
  for (const size_t group : workload.groups) {
    Json& digests = groups.emplace_back(Json::array());
    for (const InputDigest& digest : workload.inputs[group]) {
      Json& values = digests.emplace_back(Json::array());
      visit_digest_fields(digest, [&](const auto& field) { values.push_back(field); });
    }
  }
  // Unlike JSON, CBOR keeps an id that is not UTF-8 as it is.
  std::string body;
  Json::to_cbor(groups, body);
  // If the name is that of a link, its target must not be replaced.
  std::error_code absent;
  fs::remove(folder / kDigestFile, absent);
  write_atomically(folder / kDigestFile, seal_of(workload, body) + '\n' + body);
}

}  // namespace kvbench::run
