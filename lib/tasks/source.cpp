#include "tasks/source.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/io/paths.h"
#include "base/table/datasets.h"
#include "tasks/series.h"

namespace kvbench::tasks {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

// Columns of the published data sets that deserve no warning when nothing reads them.
constexpr std::string_view kBookkeeping =
    "_id id index unique_id doc_id dataset language length length_w_model_temp "
    "token_position_answer domain sub_domain subject level type title solution evidence options "
    "all_classes choice_a choice_b choice_c choice_d input output problem question qa_pairs "
    "lang";

bool holds(const Names& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

bool looks_like_hub_name(const std::string& written) {
  const std::string name = written.substr(0, written.find('@'));
  return std::ranges::count(name, '/') == 1 && name.find_first_of("./~") > 0 &&
         !name.ends_with('/') && !name.ends_with(".txt") && !has_table_ending(name);
}

std::vector<fs::path> matching_files(const fs::path& folder, const fs::path& pattern) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(folder / pattern.parent_path(), absent)) {
    if (fnmatch(pattern.filename().c_str(), file.filename().c_str(), FNM_PERIOD) == 0) {
      files.push_back(file);
    }
  }
  std::ranges::sort(files);
  return files;
}

// Lists each file once, with the subtasks that are looked for in it.
std::vector<std::pair<fs::path, Names>> files_of(const SourceOptions& options) {
  std::vector<std::pair<fs::path, Names>> files;
  for (const std::string& subtask : options.subtasks) {
    for (const fs::path& file : source_files(options.source, options.patterns(subtask))) {
      auto entry = std::ranges::find(files, file, &std::pair<fs::path, Names>::first);
      if (entry == files.end()) entry = files.emplace(files.end(), file, Names{});
      entry->second.push_back(subtask);
    }
  }
  return files;
}

std::string subtask_of(const Row& row, const Names& known, const std::string& by_default) {
  const std::string_view column = row.first_of({"task", "dataset"});
  std::string named = row.has(column) ? row.text(column) : "";
  if (named.ends_with("_e")) named.resize(named.size() - 2);
  if (holds(known, named)) return named;
  if (!by_default.empty()) return by_default;
  throw InputError("neither the row nor the file's name tells the subtask; name one in subtasks");
}

void check_found(const SourceOptions& options, const std::map<std::string, int64_t>& counts) {
  const bool takes_any = options.subtasks == options.known && !is_on_hub(options.source);
  if (takes_any && !counts.empty()) return;
  for (const std::string& subtask : options.subtasks) {
    if (counts.contains(subtask)) continue;
    const std::string hint =
        fs::is_directory(options.source)
            ? fmt::format(", in a file such as {}", options.patterns(subtask).front())
            : "";
    throw InputError("{}: there are no rows of {}{}{}", options.source, subtask,
                     takes_any && options.known.size() > 1 ? " or another subtask" : "", hint);
  }
}

}  // namespace

std::string resolve_source(const fs::path& folder, const std::string& written) {
  if (written.empty()) throw InputError("source must not be empty");
  const fs::path path = fs::absolute(resolve_path(folder, written));
  if (std::error_code ignored; fs::exists(path, ignored)) return path;
  if (looks_like_hub_name(written)) return written;
  throw InputError("{}: no such file or folder; a data set on the hub is named OWNER/NAME",
                   path.string());
}

Names table_patterns(const std::string& name) {
  Names patterns;
  for (const std::string& stem : {name, "data/" + name, name + "/test*"}) {
    for (const std::string_view ending : kTableEndings)
      patterns.push_back(stem + std::string(ending));
  }
  return patterns;
}

std::vector<fs::path> source_files(const std::string& source, const Names& patterns) {
  if (is_on_hub(source)) return fetch_dataset(source, patterns);
  if (!fs::is_directory(source)) return {source};
  for (const std::string& pattern : patterns) {
    std::vector<fs::path> files = matching_files(source, pattern);
    if (files.empty()) files = matching_files(source, pattern + ".gz");
    if (!files.empty()) return files;
  }
  return {};
}

void add_source(const SourceOptions& options, FileSamples& samples) {
  std::map<std::string, int64_t> counts;
  const auto is_full = [&](const std::string& subtask) {
    return options.samples && counts.contains(subtask) && counts[subtask] == *options.samples;
  };
  const auto accept = [&](SampleKey& key) {
    if (is_full(key.subtask)) return false;
    key = numbered_key(key.subtask, options.context_length, counts[key.subtask]++);
    return true;
  };
  for (const auto& [file, wanted] : files_of(options)) {
    std::string by_default = name_within(file, options.known);
    if (by_default.empty() && wanted.size() == 1) by_default = wanted.front();
    const auto read = [options, by_default, wanted = wanted](const Row& row) {
      const std::string subtask = subtask_of(row, options.known, by_default);
      if (!holds(wanted, subtask)) return std::vector<Sample>{};
      std::vector<Sample> found = options.read(row, subtask);
      for (Sample& sample : found) {
        if (sample.answers.empty()) throw InputError("the row has no answer");
        sample.key.subtask = subtask;
      }
      return found;
    };
    samples.add(file,
                {.columns = {"context", "input", "question", "problem", "answer", "answers"},
                 .read = read,
                 .accept = accept,
                 .is_full = [&, &wanted = wanted] { return std::ranges::all_of(wanted, is_full); },
                 .ignored_columns = kBookkeeping});
  }
  check_found(options, counts);
  samples.group_by_context();
}

}  // namespace kvbench::tasks
