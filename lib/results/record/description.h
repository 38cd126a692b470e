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

  [[nodiscard]] bool is_of_sample() const {
    return aspect == Aspect::kSample || aspect == Aspect::kGold;
  }
  // If this is true, the stored prediction still holds, and only its score may be wrong.
  [[nodiscard]] bool is_of_scoring() const {
    return aspect == Aspect::kGold || aspect == Aspect::kScorer;
  }
};
using Mismatches = std::vector<Mismatch>;

// Lists the parts that both descriptions have, and in which they differ.
Mismatches mismatches(const Description& one, const Description& other);

// The key of the hash that covers a part, as "prompt" covers "question". It is empty if none does.
std::string whole_of(std::string_view key);

// Whether the answers are alike, and were scored by different revisions of the scorer. A new
// revision may also read the gold answers in a new way.
bool needs_only_rescoring(const Mismatches& found);
// The end of a message that says what to do in that case, and otherwise nothing.
std::string rescoring_advice(const Mismatches& found);

// "the prompt's tokens and the seed"
std::string mismatch_names(const Mismatches& found);
// " (question; seed: 42 vs. 1)", or nothing
std::string mismatch_details(const Mismatches& found);
// "the prompt's tokens (question) and the seed (seed: 42 vs. 1)"
std::string mismatch_text(const Mismatches& found);

// Gathers everything that a record says about how it was made.
Description description_of(const Record& record);
// Gathers what the `config` and `provenance` of results.json or bench.json say about all answers.
Description settings_in(const Json& config, const Json& provenance);

// Reads a JSON object of texts. Any other value gives an empty description.
Description description_in(const Json& object);

// A hash in the forms that a fingerprint and a description hold.
std::string short_hash(const Hasher& hasher);
std::string hash_value(const Hasher& hasher);
Hasher hash_list(const std::vector<std::string>& texts);

// Whether a record with the first fingerprint has every diagnostic that the second lists.
bool has_diagnostics(std::string_view stored, std::string_view wanted);
// The hashes of the model, the seed and the dtype, which all records of one run share. It is empty
// if there is no fingerprint.
std::string run_part_of(std::string_view fingerprint);
std::string model_part_of(std::string_view fingerprint);
// Two records of a sample have equal hashes if their descriptions differ at most in the press.
uint64_t description_hash(const Record& record);

}  // namespace kvbench::results
