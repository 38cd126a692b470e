#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/params.h"
#include "tasks/sample.h"
#include "text/tokenizer.h"

namespace kvbench::tasks {

// What a task must know of the model and the study to make its samples.
struct TaskSetting {
  const text::Tokenizer* tokenizer = nullptr;  // must outlive the samples
  int64_t framing_tokens = 0;                  // added by the chat template, BOS included
  int64_t prefix_tokens = 0;  // added before an answer prefix, to close a thinking trace
  int64_t context_limit = std::numeric_limits<int64_t>::max();
  std::optional<Token> bos;  // if the model's prompts start with one
  uint64_t seed = 0;
  // If this is false, a sample that is too long for its context length is refused only once it is
  // made. That spares a process the samples that it will never make.
  bool checks_every_sample = true;
};

// What is known of a sample without making it.
struct SampleOutline {
  int64_t turns = 1;  // up to the last that has a gold answer
  int64_t scored_turns = 1;
  // If the samples are independent draws, this counts them from 0. Those with the same number, such
  // as one needle at each depth, are a fair sample of their subtask only together.
  std::optional<int64_t> draw{};
};

// Hashes by the keys of a record's description, such as "question".
using PartHashes = std::map<std::string, uint64_t>;

// A task's samples, made on demand. A sample depends neither on how many were asked for nor on
// the order of calls. Those that share a context have consecutive indices.
class Samples {
 public:
  virtual ~Samples() = default;

  [[nodiscard]] virtual int64_t size() const = 0;
  [[nodiscard]] virtual SampleKey key(int64_t index) const = 0;  // cheap
  [[nodiscard]] virtual Sample at(int64_t index) const = 0;
  // It is cheap too. A task with dialogues must override it.
  [[nodiscard]] virtual SampleOutline outline(int64_t /*index*/) const { return {}; }
  // Covers all that the samples take from the user's files, so that an edit is noticed without
  // making them. It leaves out a part that is the same in every sample.
  [[nodiscard]] virtual PartHashes varying_parts() const { return {}; }
  // Warnings about data that the task does not use, such as unread columns.
  [[nodiscard]] virtual std::vector<std::string> warnings() const { return {}; }
};

// One cell's output for one sample.
struct Prediction {
  std::string_view text;
  double negative_log_likelihood = 0;  // summed over all but the continuation's first token
  std::string_view with_trace{};       // the whole output, where `text` is only the answer
};

// How a task's prompts are framed and its scores are read.
struct TaskTraits {
  std::string variant;
  std::string metric;
  bool higher_is_better = true;
  bool chat_template = true;         // the default, which a config may override
  std::string truncation = "error";  // also a default: end, middle or error
  bool final_newline = true;         // ends a prompt that has no chat template, as in kvpress
  // Rises whenever the scorer gives another score to any prediction, so that stored predictions are
  // scored again. Every scorer of kvbench 0.1 is 1. Since 2, a thinking trace is not scored.
  int64_t scorer_revision = 2;

  // For reading other tools' predictions.
  std::vector<std::string> subtasks{};  // the subtasks to look for in a file's name
  bool single_answer = false;           // A gold answer such as [0, 1] is then not a list.
};

// Numbers for the record's metrics: percentages named score_NAME. If samples count unequally,
// `weight` weighs the main score in a mean, and weight_NAME weighs score_NAME.
using FurtherScores = std::map<std::string, double>;

// A task is one file that derives from this and defines a RegisterTask.
class Task {
 public:
  virtual ~Task() = default;

  virtual void declare(Params& params) = 0;
  // Called once the parameters are set. Checks all that needs no model. Paths are relative to
  // `folder`, and are made absolute so that the resolved config is valid anywhere.
  virtual void prepare(const std::filesystem::path& folder) = 0;

  [[nodiscard]] virtual TaskTraits traits() const = 0;
  // Override this if the metric or the framing differs between subtasks.
  [[nodiscard]] virtual TaskTraits subtask_traits(const std::string& /*subtask*/) const {
    return traits();
  }
  // Throws InputError now if any of the samples could not be made, but see checks_every_sample. The
  // task must outlive them.
  [[nodiscard]] virtual std::unique_ptr<Samples> samples(const TaskSetting& setting) const = 0;

  // In percent, unless the metric is perplexity. Only what follows a thinking trace is scored.
  [[nodiscard]] double score(const Sample& sample, const Prediction& prediction) const;
  [[nodiscard]] FurtherScores further_scores(const Sample& sample,
                                             const Prediction& prediction) const;

 protected:
  // A task implements the two functions above through these, which get the answer without a trace.
  [[nodiscard]] virtual double score_answer(const Sample& sample,
                                            const Prediction& prediction) const = 0;
  [[nodiscard]] virtual FurtherScores score_further(const Sample& /*sample*/,
                                                    const Prediction& /*prediction*/) const {
    return {};
  }
};

struct TaskType {
  std::string name;
  std::string summary;
  std::unique_ptr<Task> (*make)();  // makes the task with its default parameters
};

// Sorted by name.
const std::vector<TaskType>& task_types();
// An unknown name is an InputError that suggests the nearest.
const TaskType& task_type(std::string_view name);
void register_task(TaskType type);

template <typename T>
struct RegisterTask {
  RegisterTask(const char* name, const char* summary) noexcept {
    register_task({name, summary, []() -> std::unique_ptr<Task> { return std::make_unique<T>(); }});
  }
};

// A task with its parameters set and checked. Copies share it.
class ConfiguredTask {
 public:
  // `config` is an object with `name` and parameters, or just the name. `folder` is the config's.
  ConfiguredTask(const Json& config, const std::filesystem::path& folder);

  [[nodiscard]] const std::string& name() const { return name_; }
  // The name and every parameter, valid as a config.
  [[nodiscard]] Json resolved() const;

  const Task* operator->() const { return task_.get(); }
  const Task& operator*() const { return *task_; }

 private:
  std::string name_;
  std::shared_ptr<Task> task_;
  Params params_;
};

// A JSON Schema of what ConfiguredTask accepts.
Json task_schema();

}  // namespace kvbench::tasks
