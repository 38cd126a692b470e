#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "engine/prefill/shared_prefill.h"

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

 private:
  using Key =
      std::tuple<std::string, std::optional<double>, std::optional<int64_t>, const Request*>;

  [[nodiscard]] static Key key_of(const Request& request, const Cell& cell);
  [[nodiscard]] PrefillOptions prefill_options(bool wants_output) const;

  const model::Model& model_;
  std::shared_ptr<const Job> job_;
  const EngineOptions& options_;
  std::map<Key, Compression> compressions_;
  std::optional<SharedPrefill> prefill_;
};

const Cell& uncompressed_cell();

}  // namespace kvbench::engine
