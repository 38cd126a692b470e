#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/prefill/context.h"

namespace kvbench::engine {

// Cells of one query that are bound to give the same answer.
struct Order {
  std::shared_ptr<const Job> job;
  std::shared_ptr<const Context> context;
  size_t query = 0;
  std::vector<size_t> cells;
  std::shared_ptr<Baseline> baseline;  // if diagnostics are wanted
  bool is_answered = false;

  void fail(const std::string& error);
};

// The uncompressed answer to a query; null if it fails.
std::shared_ptr<Baseline> run_baseline(const model::Model& model, const EngineOptions& options,
                                       const Context& context, const Request& query);

// Decodes the orders as one batch. If that throws, those not yet answered can be run again.
void run_wave(const model::Model& model, const EngineOptions& options, std::span<Order> orders);

}  // namespace kvbench::engine
