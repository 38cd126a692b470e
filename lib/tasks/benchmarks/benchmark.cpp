#include "tasks/benchmarks/benchmark.h"

#include <algorithm>
#include <utility>

#include "base/io/paths.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/scan.h"
#include "base/suggest.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

const Json& prompt_file(const std::string& stem) {
  static std::map<std::string, Json> files;
  if (!files.contains(stem)) {
    files[stem] = read_json(project_home() / "datasets" / "prompts" / (stem + ".json"));
  }
  return files[stem];
}

// Replaces each {name} by its field. Other braces stay, also those inside a field's value.
std::string filled(std::string_view form, const auto& fields) {
  std::string text(take(form, form.find('{')));
  while (skip(form, "{")) {
    const auto field = fields.find(form.substr(0, form.find('}')));
    if (field == fields.end()) {
      text += '{';
    } else {
      text += field->second;
      take(form, field->first.size() + 1);
    }
    text += take(form, form.find('{'));
  }
  return text;
}

}  // namespace

void Benchmark::declare(Params& params) {
  std::string by_default = spec_.hub_name;
  if (!spec_.kvpress_hub_name.empty()) by_default += ", or for kvpress " + spec_.kvpress_hub_name;
  params.add("source", source_, Choices{},
             fmt::format("A file, a folder or a data set on the hub. By default {}.", by_default));
  if (spec_.subtasks.size() > 1) {
    params.add("subtasks", subtasks_, spec_.subtasks,
               "The subtasks to run. By default all, or those that a file or folder holds.");
  }
  params.add("samples", count_, at_least(1), "The most samples of each subtask. By default all.");
  params.add("variant", variant_, spec_.variants, "Whose prompts and scorer.");
  answer_.declare(params);
}

void Benchmark::prepare(const std::filesystem::path& folder) {
  check_distinct("subtasks", subtasks_);
  answer_.check();
  if (!source_) return;
  source_ = resolve_source(folder, *source_);
  // A data set on the hub is read later, so that checking a config needs no network.
  if (!is_on_hub(*source_)) local_samples_ = index();
}

std::unique_ptr<Samples> Benchmark::samples(const TaskSetting& /*setting*/) const {
  return std::make_unique<FileSamples>(local_samples_ ? *local_samples_ : index());
}

FileSamples Benchmark::index() const {
  const bool is_kvpress_set = !is_official() && !spec_.kvpress_hub_name.empty();
  const SourceOptions options{
      .source = source_.value_or(is_kvpress_set ? spec_.kvpress_hub_name : spec_.hub_name),
      .known = spec_.subtasks,
      .subtasks = subtasks_,
      .samples = count_,
      .patterns = [this](const std::string& subtask) { return patterns(subtask); },
      .read = [this](const Row& row, const std::string& name) { return read(row, name); }};
  read_ahead(options);
  FileSamples samples(answer_);
  add_source(options, samples);
  return samples;
}

TaskTraits Benchmark::traits_with(std::string metric, bool official_chat_template) const {
  return {.variant = variant_,
          .metric = std::move(metric),
          .chat_template = official_chat_template || !is_official(),
          .truncation = is_official() ? "middle" : "end",
          .final_newline = !is_official(),
          .subtasks = spec_.subtasks};
}

void Benchmark::check_subtask(const std::string& subtask) const {
  if (std::ranges::count(spec_.subtasks, subtask) > 0) return;
  throw InputError("{}", unknown_name("subtask", subtask, spec_.subtasks));
}

bool Benchmark::is_prepared(const Row& row) const {
  if (!row.has_column("answer_prefix")) return false;
  if (!is_official()) return true;
  throw InputError(R"(the row holds a prompt of kvpress's; set "variant" to "kvpress")");
}

Sample Benchmark::prompt(const std::string& subtask, Fields fields) const {
  const Json& file = prompt_file(spec_.prompts);
  const Json& form = file.at(file.contains(variant_) ? variant_ : "official").at(subtask);
  const auto text = [&](const char* key) { return form.value(key, ""); };
  std::string& input = fields["input"];
  if (const std::string suffix = text("strip_input_suffix"); input.ends_with(suffix)) {
    input.resize(input.size() - suffix.size());
  }
  return {.context = replaced(filled(text("context"), fields), text("drop_from_context"), ""),
          .question = replaced(filled(text("question"), fields), text("drop_from_question"), ""),
          .answer_prefix = text("answer_prefix"),
          .max_new_tokens = form.at("max_new_tokens").get<int64_t>()};
}

Words Benchmark::options_of(const Row& row) {
  Words options = row.texts("options");
  if (options.size() != kChoiceLetters.size()) {
    throw InputError("options must be {} texts, got {}", kChoiceLetters.size(), options.size());
  }
  return options;
}

Words Benchmark::choice_labels(const Words& answers, const Words& options) {
  if (answers.size() != 1) return answers;
  const size_t index = std::ranges::find(options, answers.front()) - options.begin();
  if (index == options.size()) throw InputError("the answer is none of the options");
  return {answers.front(), std::string(1, kChoiceLetters[index])};
}

Benchmark::Fields Benchmark::lettered(const Words& options) {
  Fields fields;
  for (size_t i = 0; i < options.size(); ++i)
    fields.emplace(kChoiceLetters.substr(i, 1), options[i]);
  return fields;
}

}  // namespace kvbench::tasks
