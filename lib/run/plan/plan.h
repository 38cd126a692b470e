#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "model/bundle.h"
#include "results/record/record.h"
#include "run/config/config.h"
#include "run/plan/input.h"
#include "tasks/task.h"

namespace kvbench::run {

// Samples of one task that share a context, under one protocol.
struct ContextGroup {
  size_t task = 0;
  int64_t first = 0;  // an index into the task's samples
  int64_t count = 0;
  text::Protocol protocol = text::Protocol::kQuestionHidden;
};

// The samples of one of the config's tasks. Throws InputError, naming the place.
std::unique_ptr<tasks::Samples> make_samples(const Config& config, size_t task,
                                             const model::Bundle& bundle,
                                             bool checks_every_sample = true);

// A config applied to a model whose weights are not loaded. Samples are made on demand.
class Plan {
 public:
  // Both must outlive the plan. Throws InputError if a press or a task cannot run on this model.
  // tasks::TaskSetting explains the flag.
  Plan(const Config& config, const model::Bundle& bundle, bool checks_every_sample = true);

  [[nodiscard]] const Config& config() const { return *config_; }
  [[nodiscard]] const model::Bundle& bundle() const { return *bundle_; }
  // The groups are in the order in which they run.
  [[nodiscard]] const std::vector<ContextGroup>& groups() const { return groups_; }

  // Given a context's first group, lists its groups: one for each protocol.
  [[nodiscard]] std::vector<size_t> groups_of_context(size_t first) const;

  [[nodiscard]] const tasks::Samples& samples(size_t task) const { return *samples_[task]; }
  [[nodiscard]] tasks::SampleKey key(const ContextGroup& group, int64_t member) const;
  // Gives an input for each sample, or under the history "none" for each turn. Throws InputError
  // if one is too long for a cell other than the uncompressed one.
  [[nodiscard]] std::vector<SampleInput> inputs(const ContextGroup& group) const;
  // Replaces the input's context and system turn by the bare framing, for the cell no_context.
  [[nodiscard]] SampleInput without_context(const ContextGroup& group,
                                            const SampleInput& input) const;
  // Whether the input needs more positions than the model has, so that the baseline cannot run it.
  [[nodiscard]] bool passes_limit(const SampleInput& input) const;
  // Empty unless max_context_length lifts the model's limit.
  [[nodiscard]] std::string limit_warning() const;

  [[nodiscard]] int64_t repeats(const ContextGroup& group) const;
  [[nodiscard]] engine::Request request(const ContextGroup& group, const SampleInput& input,
                                        int64_t repeat) const;
  [[nodiscard]] results::CellInfo cell_info(const ContextGroup& group,
                                            const tasks::SampleKey& sample,
                                            const StudyCell& cell) const;

 private:
  [[nodiscard]] text::Framing framing(const ContextGroup& group,
                                      const tasks::SampleKey& sample) const;
  void check_presses() const;
  void check_tasks_differ() const;
  void add_groups(size_t task);
  void check_length(const ContextGroup& group, const SampleInput& input) const;

  const Config* config_;
  const model::Bundle* bundle_;
  std::vector<std::unique_ptr<tasks::Samples>> samples_;  // by task
  std::vector<tasks::TaskTraits> traits_;
  std::vector<ContextGroup> groups_;
};

}  // namespace kvbench::run
