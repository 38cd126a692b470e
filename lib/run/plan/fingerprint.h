#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "results/record/description.h"
#include "run/plan/plan.h"

// Describes the records that a plan asks for. A record has a fingerprint, which is seven hashes and
// a letter for each diagnostic. It also has a description, which names the values behind the
// hashes.
namespace kvbench::run {

// The hashes and lengths that are kept of one turn of an input, in place of its text and tokens.
// digest_cache.cpp lists these fields too.
struct InputDigest {
  tasks::SampleKey sample;
  std::string prompt;
  std::string decoding;
  std::string scoring;
  std::string description;  // as in a record
  bool passes_limit = false;
  int64_t positions = 0;  // that the whole input takes
  int64_t context_tokens = 0;
  int64_t answer_length = 0;  // at most
  bool may_end_early = false;
  bool starts_in_trace = false;  // the prompt opens a thinking trace
  bool forbids_empty_answer = false;
  int64_t turn = 0;
  bool is_scored = true;
  bool follows = false;  // it is one of an input's later turns
};

// Gives a digest for each turn of the input. The config's dtype must be resolved.
std::vector<InputDigest> digest_turns(const Plan& plan, const ContextGroup& group,
                                      const SampleInput& input);

// Divides the digests of a group into those of each input.
std::vector<std::span<const InputDigest>> by_input(std::span<const InputDigest> digests);

// Makes the record of that cell and sample, with all that is known before it is answered.
results::Record planned_record(const Plan& plan, const ContextGroup& group,
                               const InputDigest& input, const StudyCell& cell);

// Lists what has changed since a record was stored. `earlier` fills in what the record does not
// say.
results::Mismatches changes_since(const results::Record& stored, const results::Record& planned,
                                  const results::Description& earlier = {});

}  // namespace kvbench::run
