#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tasks/scoring/words.h"
#include "tasks/source.h"

namespace kvbench::tasks {

constexpr std::string_view kChoiceLetters = "ABCD";

// A published set of rows, with prompts in datasets/prompts in up to two variants: the benchmark's
// own and kvpress's. A derived class reads a row and scores an answer.
class Benchmark : public Task {
 public:
  void declare(Params& params) override;
  void prepare(const std::filesystem::path& folder) override;
  [[nodiscard]] std::unique_ptr<Samples> samples(const TaskSetting& setting) const override;

 protected:
  struct Spec {
    std::string prompts;  // the stem of a file in datasets/prompts
    std::vector<std::string> subtasks;
    std::string hub_name;
    std::string kvpress_hub_name{};  // if kvpress's variant needs its own data set
    std::vector<std::string> variants{"official", "kvpress"};
  };
  // The values for the {names} in a prompt template.
  using Fields = std::map<std::string, std::string, std::less<>>;

  explicit Benchmark(Spec spec) : spec_(std::move(spec)), subtasks_(spec_.subtasks) {}

  [[nodiscard]] virtual std::vector<std::string> patterns(const std::string& subtask) const {
    return table_patterns(subtask);
  }
  // Called before the first `read`, for a benchmark whose samples draw on other rows than their
  // own.
  virtual void read_ahead(const SourceOptions& /*options*/) const {}
  // Returns a row's samples, without keys. Throws InputError, with a cause but no place.
  [[nodiscard]] virtual std::vector<Sample> read(const Row& row,
                                                 const std::string& subtask) const = 0;

  [[nodiscard]] bool is_official() const { return variant_ == "official"; }
  // The official variant truncates a long prompt in the middle and appends no newline. kvpress's
  // variant always applies the chat template.
  [[nodiscard]] TaskTraits traits_with(std::string metric, bool official_chat_template) const;
  // Throws InputError for an unknown subtask.
  void check_subtask(const std::string& subtask) const;

  // Whether this is one of kvpress's rows, which hold a finished prompt. Such a row is an
  // InputError in the official variant.
  [[nodiscard]] bool is_prepared(const Row& row) const;
  [[nodiscard]] Sample prompt(const std::string& subtask, Fields fields) const;

  // The four options of a multiple-choice question.
  static Words options_of(const Row& row);
  // Returns the right option's text and its letter.
  static Words choice_labels(const Words& answers, const Words& options);
  // The fields {A} to {D}.
  static Fields lettered(const Words& options);

 private:
  [[nodiscard]] FileSamples index() const;

  Spec spec_;
  std::optional<std::string> source_;
  std::vector<std::string> subtasks_;
  std::optional<int64_t> count_;
  std::string variant_ = "official";
  AnswerOptions answer_;
  std::optional<FileSamples> local_samples_;
};

}  // namespace kvbench::tasks
