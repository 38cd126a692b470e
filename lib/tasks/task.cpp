#include "tasks/task.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "base/suggest.h"
#include "base/trace.h"

namespace kvbench::tasks {
namespace {

std::vector<TaskType>& registry() {
  static std::vector<TaskType> types;
  return types;
}

std::vector<std::string> task_names() {
  std::vector<std::string> names;
  for (const TaskType& type : registry()) names.push_back(type.name);
  return names;
}

std::string name_in(const Json& config) {
  const Json& name = config.contains("name") ? config["name"] : config;
  if (name.is_string()) return name.get<std::string>();
  throw InputError("a task must be an object whose name is one of {}, got {}",
                   fmt::join(task_names(), ", "), excerpt(config));
}

Prediction without_trace(const Prediction& prediction) {
  return {answer_in(prediction.text), prediction.negative_log_likelihood, prediction.text};
}

}  // namespace

double Task::score(const Sample& sample, const Prediction& prediction) const {
  return score_answer(sample, without_trace(prediction));
}

FurtherScores Task::further_scores(const Sample& sample, const Prediction& prediction) const {
  return score_further(sample, without_trace(prediction));
}

const std::vector<TaskType>& task_types() { return registry(); }

const TaskType& task_type(std::string_view name) {
  const auto type = std::ranges::find(registry(), name, &TaskType::name);
  if (type == registry().end()) throw InputError("{}", unknown_name("task", name, task_names()));
  return *type;
}

void register_task(TaskType type) {
  const auto place = std::ranges::upper_bound(registry(), type.name, {}, &TaskType::name);
  registry().insert(place, std::move(type));
}

ConfiguredTask::ConfiguredTask(const Json& config, const std::filesystem::path& folder)
    : name_(name_in(config)), task_(task_type(name_).make()) {
  Json values = config.is_object() ? config : Json::object();
  values.erase("name");
  task_->declare(params_);
  params_.apply(name_, values);
  try {
    task_->prepare(folder);
  } catch (const InputError& error) {
    throw InputError("{}: {}", name_, error.what());
  }
}

Json ConfiguredTask::resolved() const {
  Json config{{"name", name_}};
  config.update(params_.values());
  return config;
}

Json task_schema() {
  Json forms = Json::array();
  for (const TaskType& type : registry()) {
    const std::unique_ptr<Task> task = type.make();
    Params params;
    task->declare(params);
    Json form = params.schema();
    if (!form.contains("required")) forms.push_back({{"const", type.name}});
    form["description"] = type.summary;
    form["properties"]["name"] = {{"const", type.name}};
    form["required"].push_back("name");
    forms.push_back(std::move(form));
  }
  return {{"anyOf", std::move(forms)}};
}

}  // namespace kvbench::tasks
