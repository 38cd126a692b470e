#pragma once

#include <cstdint>
#include <string>

#include "results/record/description.h"
#include "run/plan/plan.h"

// Describes the lines that a plan asks for. A line stores a fingerprint, which is seven hashes and
// a letter for each diagnostic, and a description, which names the parts behind them and adds
// others.
namespace kvbench::run {

// What is remembered of a trial, in place of its text.
struct TrialDigest {
  tasks::SampleKey sample;
  std::string prompt;
  std::string decoding;
  std::string scoring;
  std::string description;  // as in a record
  bool passes_limit = false;
  int64_t context_tokens = 0;
  int64_t answer_length = 0;  // at most
  bool may_end_early = false;
  bool starts_in_trace = false;  // the prompt opens a thinking trace
  bool forbids_empty_answer = false;
};

// The config's dtype must be resolved.
TrialDigest digest_trial(const Plan& plan, const Group& group, const Trial& trial);

// The line of that cell and sample, with all that is known before it is answered.
results::Record planned_line(const Plan& plan, const Group& group, const TrialDigest& trial,
                             const StudyCell& cell);

// What has changed since a line was stored. `earlier` fills in what the line does not say.
results::Mismatches changes_since(const results::Record& stored, const results::Record& planned,
                                  const results::Description& earlier = {});

}  // namespace kvbench::run
