#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tasks/source.h"

namespace kvbench::tasks {

constexpr std::string_view kChoiceLetters = "ABCD";

// A published set of rows, with prompts in datasets/prompts in two variants: the benchmark's own
// and kvpress's. A derived class reads a row and scores an answer.
class Benchmark : public Task {
 public:
  void declare(Params& params) override;
  void prepare(const std::filesystem::path& folder) override;
  [[nodiscard]] std::unique_ptr<Samples> samples(const TaskSetting& setting) const override;

 protected:
  struct Facts {
    std::string prompts;  // the stem of a file in datasets/prompts
    std::vector<std::string> subtasks;
    std::string hub_name;
    std::string kvpress_hub_name{};  // if that variant's rows cannot be made of the above
  };
  // What fills the {names} of a prompt.
  using Fields = std::map<std::string, std::string, std::less<>>;

  explicit Benchmark(Facts facts) : facts_(std::move(facts)), subtasks_(facts_.subtasks) {}

  [[nodiscard]] virtual std::vector<std::string> patterns(const std::string& subtask) const {
    return table_patterns(subtask);
  }
  // Their keys are filled in afterwards. Throws InputError, with a cause but no place.
  [[nodiscard]] virtual std::vector<Sample> read(const Row& row,
                                                 const std::string& subtask) const = 0;

  [[nodiscard]] bool is_official() const { return variant_ == "official"; }
  // Official prompts lose their middle and gain no newline. kvpress's always have the template.
  [[nodiscard]] TaskTraits traits_with(std::string metric, bool official_chat_template) const;
  // Throws InputError unless the benchmark has it.
  void check_subtask(const std::string& subtask) const;

  // Whether this is one of kvpress's rows, whose prompt is filled in. The variant official refuses
  // them.
  [[nodiscard]] bool is_prepared(const Row& row) const;
  [[nodiscard]] Sample prompt(const std::string& subtask, Fields fields) const;

 private:
  [[nodiscard]] FileSamples index() const;

  Facts facts_;
  std::optional<std::string> source_;
  std::vector<std::string> subtasks_;
  std::optional<int64_t> count_;
  std::string variant_ = "official";
  AnswerOptions answer_;
  std::optional<FileSamples> local_samples_;
};

}  // namespace kvbench::tasks
