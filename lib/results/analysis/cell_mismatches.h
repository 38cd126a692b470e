#pragma once

#include "results/record/description.h"
#include "results/record/study.h"

namespace kvbench::results {

// Describes one of a cell's scored records. The study's settings fill in what the record does not
// say. Throws InputError if the predictions file has changed.
Description description_of(const CellResults& cell, const RecordDigest& record,
                           const Description& settings);

// Finds the differences between two cells on the samples that both have answered. If there is no
// such sample, only their settings are compared. Different models get different tokens from one
// text, so `by_text` compares the texts in place of the tokens.
Mismatches mismatches(const CellResults& one, const Description& settings_of_one,
                      const CellResults& other, const Description& settings_of_other,
                      bool by_text = false);

}  // namespace kvbench::results
