#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "results/record/study.h"

// How much cache a cell really held, which decides the cells that it is compared with.
namespace kvbench::results {

// Two sizes are alike if the larger is at most this many times the smaller. That leaves room for a
// policy's state and for whole chunks, and none for a narrower number format.
inline constexpr double kLikeSize = 1.2;
// Within this factor, two sizes count as equal. Presses at one budget differ that much by rounding.
inline constexpr double kEqualSize = 1.01;

// Which bytes count as a cell's size.
enum class SizeKind : uint8_t { kHeld, kRead, kSummed };

// A mean over a cell's records, and its share of the uncompressed cell's mean.
struct ByteAmount {
  std::optional<double> bytes;
  std::optional<double> share;
};

struct CacheSize {
  // These two are means over the cell's records. Other tools' results have neither.
  std::optional<double> bytes;
  std::optional<double> share;  // of what the uncompressed cell held at the same moment
  bool is_final = false;        // taken when the answer ended, not when the context was compressed
  bool is_over_budget = false;
  // The cell has no bytes to show that it compressed, and all its answers are the baseline's.
  bool repeats_baseline = false;
  // It keeps every entry, and its budget limits only what a step reads.
  bool is_reader = false;
  // It keeps every entry, and meets a ratio or a token budget by making the entries smaller.
  bool shrinks_to_budget = false;
  ByteAmount read{};
  ByteAmount summed{};
};

// The bytes of a record that a byte budget limits. They are those of the compressed context, or all
// that a press holds if it evicts while decoding.
double budgeted_bytes(const CellResults& cell, const RecordDigest& record);

// A press that evicts while decoding is measured when the answer ends. If answers add much to the
// cache, the cells that it is compared with are measured then too.
std::map<const CellResults*, CacheSize> cache_sizes(const std::vector<CellResults>& cells);

// A warning that names the cells with repeats_baseline, if there are any.
std::optional<std::string> repetition_warning(const std::vector<CellResults>& cells);

}  // namespace kvbench::results
