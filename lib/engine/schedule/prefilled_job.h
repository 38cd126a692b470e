#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "engine/prefill/shared_prefill.h"
#include "engine/schedule/byte_budget.h"

namespace kvbench::engine {

// A job from which a sequence can be started for any cell of any request. If it shares, its context
// has been prefilled once for all. If not, and for a chunked prefill, each start prefills it anew.
class PrefilledJob {
 public:
  // If the options ask for diagnostics, uncompressed_cell() can be started too.
  PrefilledJob(const model::Model& model, std::shared_ptr<const Job> job,
               const EngineOptions& options, bool shares);

  [[nodiscard]] const Job& job() const { return *job_; }
  // What the cell decided during the shared prefill. It is null if the cell runs its own.
  [[nodiscard]] const Compression* shared(const Request& request, const Cell& cell) const;

  // The compressed context, with the request's question appended.
  [[nodiscard]] Sequence start(const Request& request, const Cell& cell) const;
  // The compressed context under Compression::evictions_only.
  [[nodiscard]] Sequence start_shadow(const Request& request, const Cell& cell) const;

  // Notes in a cell's outcome what its budget in bytes bounds, and fails it if that is too much.
  void check_bytes(const Cell& cell, Outcome& outcome) const;

 private:
  // The press, its ratio and count, its limit in bytes, whether it recompresses, and the request if
  // the compression serves no other.
  using Key = std::tuple<std::string, std::optional<double>, std::optional<int64_t>,
                         std::optional<int64_t>, bool, const Request*>;

  void fit_byte_budgets();
  // The cell with a count in place of its budget in bytes.
  [[nodiscard]] const Cell& fitted(const Cell& cell) const;
  [[nodiscard]] CompressionOptions options_for(const Request& request) const;
  [[nodiscard]] Compression compression_for(const Request& request, const Cell& cell) const;
  [[nodiscard]] Sequence prefill_alone(const Request& request, Compression compression) const;
  [[nodiscard]] Key key_of(const Request& request, const Cell& cell) const;
  [[nodiscard]] PrefillOptions prefill_options(bool wants_output) const;

  const model::Model& model_;
  std::shared_ptr<const Job> job_;
  const EngineOptions& options_;
  std::map<const Cell*, Fit> fits_;  // of the job's cells that have a budget in bytes
  std::map<Key, Compression> compressions_;
  std::optional<SharedPrefill> prefill_;
};

const Cell& uncompressed_cell();

}  // namespace kvbench::engine
