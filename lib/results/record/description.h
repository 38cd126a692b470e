#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/json_fwd.h"
#include "results/record/record.h"

// What decides an answer and its score. Every command that joins answers asks `mismatches` whether
// they belong together.
namespace kvbench::results {

// The value of each part, as text. A hash starts with "#". A part that is absent is unknown, as
// many are in the results of kvbench 0.1 and of other tools.
using Description = std::map<std::string, std::string>;

enum class Aspect : uint8_t {
  kSubject,  // what a comparison may be about: the tool, the model, the dtype, the press's revision
  kSample,   // what was asked
  kTaskKey,  // a task's key in the config, which matters only through the samples that it gives
  kMethod,   // how it was answered, and by whose rules
  kGold,     // what the answer is scored against
  kScorer,
};

struct Mismatch {
  std::string key;
  Aspect aspect = Aspect::kMethod;
  std::string name;                    // "the decoding"
  std::vector<std::string> details{};  // "max_new_tokens: 6 vs. 3"

  // If so, the stored prediction still holds, and only its score may not.
  [[nodiscard]] bool is_of_scoring() const {
    return aspect == Aspect::kGold || aspect == Aspect::kScorer;
  }
};
using Mismatches = std::vector<Mismatch>;

// The parts that both know, and in which they differ.
Mismatches mismatches(const Description& one, const Description& other);

// Whether the answers are alike, and were scored by different revisions of the scorer. A new
// revision may also read the gold answers in a new way.
bool needs_only_rescoring(const Mismatches& found);

// "the prompt's tokens and the seed"
std::string mismatch_names(const Mismatches& found);
// " (question; seed: 42 vs. 1)", or nothing
std::string mismatch_details(const Mismatches& found);
// "the prompt's tokens (question) and the seed (seed: 42 vs. 1)"
std::string mismatch_text(const Mismatches& found);

// All that a line says of itself.
Description description_of(const Record& line);
// What results.json or bench.json says of all its lines, in `config` and `provenance`.
Description settings_in(const Json& file);

// From and to a JSON object of texts.
Description description_in(const Json& object);
std::string description_json(const Description& description);

// A part of a fingerprint, and the same as a value of a description.
std::string short_hash(const Hasher& hasher);
std::string hash_value(const Hasher& hasher);
Hasher hash_list(const std::vector<std::string>& texts);

// Whether a line with the first fingerprint has every diagnostic that the second lists.
bool has_diagnostics(std::string_view stored, std::string_view wanted);
// The hashes of the model, the seed and the dtype, which all lines of one run share. It is empty
// if there is no fingerprint.
std::string run_part_of(std::string_view fingerprint);
std::string model_part_of(std::string_view fingerprint);
// Equal for two lines of a sample if their descriptions are, apart from the press's revision.
uint64_t description_hash(const Record& line);

}  // namespace kvbench::results
