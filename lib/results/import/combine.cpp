#include "results/import/combine.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/errors.h"
#include "base/lists.h"
#include "results/analysis/cell_mismatches.h"
#include "results/analysis/dimensions.h"
#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/folder/results_file.h"
#include "results/record/byte_cap.h"
#include "results/record/turns.h"

namespace kvbench::results {
namespace {

std::string prompts_key(const CellResults& cell) {
  return cell.info.model + '\0' + sample_set_key(cell.info);
}

std::string whole_key(const CellResults& cell) {
  return prompts_key(cell) + cell.info.cell_id + '\0' + cell.run;
}

// Models may share a table. Generated samples are fitted to the tokenizer, so they differ too.
bool follows_from_model(const Mismatch& part, bool is_generated) {
  return part.key == "model" || part.key == "model_name" || part.key == "stop_ids" ||
         (is_generated && part.is_of_sample());
}

std::string why_apart(const Mismatches& found) {
  return found.empty() ? "" : "they differ in " + mismatch_text(found) + rescoring_advice(found);
}

// Says why two cells on the same task cannot belong to one run. It is empty if they can.
std::string conflict(const Study& run, const CellResults& one, const Study& study,
                     const CellResults& other) {
  const bool is_one_model = one.info.model == other.info.model;
  const bool is_generated = one.info.context_length.has_value();
  Mismatches found =
      mismatches(one, run.settings, other, study.settings, /*by_text=*/!is_one_model);
  if (!is_one_model) {
    std::erase_if(found,
                  [&](const Mismatch& part) { return follows_from_model(part, is_generated); });
  }
  if (!found.empty()) return why_apart(found);
  if (sample_set_key(one.info) != sample_set_key(other.info)) return "";
  const Overlap overlap = overlap_of(one, other);
  if (overlap.shared == 0 && (is_one_model || !is_generated)) return "the samples differ";
  const bool agree = overlap.other_score == 0 &&
                     overlap.shared == std::min(std::ssize(one.scored), std::ssize(other.scored));
  if (!is_one_model || one.info.cell_id != other.info.cell_id || agree) return "";
  return fmt::format("both hold {} with different results", cell_name(one.info));
}

// Keys that find a cell's closest counterpart in another folder, from the closest match down.
std::array<std::string, 4> kin_keys(const CellResults& cell) {
  return {whole_key(cell), prompts_key(cell), sample_set_key(cell.info),
          cell.info.task + '\0' + cell.info.subtask};
}

// Says why a study cannot join a run. Cells on a common task give the most exact reason. Settings
// are compared too, since tables average over tasks that only one of the two may have.
std::string conflict(const Study& run, const Study& study) {
  Mismatches of_settings = mismatches(run.settings, study.settings);
  std::erase_if(of_settings, [](const Mismatch& part) {
    return part.aspect == Aspect::kTaskKey || follows_from_model(part, /*is_generated=*/false);
  });
  if (std::ranges::count(of_settings, "tool", &Mismatch::key) > 0)
    return why_apart({of_settings.front()});
  std::map<std::string, const CellResults*> known;
  for (const CellResults& cell : run.cells) {
    if (cell.scored.empty() || !cell.run.empty()) continue;
    for (const std::string& key : kin_keys(cell)) known.emplace(key, &cell);
  }
  for (const CellResults& cell : study.cells) {
    if (cell.scored.empty() || !cell.run.empty()) continue;
    for (const std::string& key : kin_keys(cell)) {
      const auto twin = known.find(key);
      if (twin == known.end()) continue;
      const std::string cause = conflict(run, *twin->second, study, cell);
      if (!cause.empty()) return fmt::format("{} ({})", cause, sample_set_name(cell.info));
      break;
    }
  }
  return why_apart(of_settings);
}

// Different weights may lie in folders of one name.
void tell_models_apart(std::vector<Study>& studies, std::vector<std::string>& warnings) {
  std::map<std::string, std::set<std::string>> hashes;  // by name
  for (const Study& study : studies) {
    for (const CellResults& cell : study.cells) {
      if (!cell.model_hash.empty()) hashes[cell.info.model].insert(cell.model_hash);
    }
  }
  for (Study& study : studies) {
    const auto of_study = study.settings.find("model");
    for (CellResults& cell : study.cells) {
      if (hashes[cell.info.model].size() < 2) continue;
      if (!cell.model_hash.empty()) {
        cell.info.model += '#' + cell.model_hash;
      } else if (of_study != study.settings.end()) {
        cell.info.model += of_study->second;
      }
      add_once(fmt::format("different models have one name, so the model of {} is shown as {}",
                           study.name, cell.info.model),
               warnings);
    }
  }
}

// A table may be published, so an absolute path keeps only as much of its end as tells it apart.
void shorten_names(std::vector<Study>& studies) {
  std::vector<std::string> paths(studies.size());
  std::ranges::transform(studies, paths.begin(), [](const Study& study) {
    return (std::filesystem::path(study.name) / "").parent_path().string();
  });
  for (size_t at = 0; at < studies.size(); ++at) {
    const std::string& path = paths[at];
    if (!path.starts_with('/')) continue;
    size_t slash = path.rfind('/');
    const auto is_rival = [&](const std::string& other) {
      return other != path && ('/' + other).ends_with(path.substr(slash));
    };
    while (slash > 0 && std::ranges::any_of(paths, is_rival)) slash = path.rfind('/', slash - 1);
    studies[at].name = path.substr(slash + 1);
  }
}

void pool(Study study, Study& run) {
  run.settings.merge(study.settings);
  std::map<std::string, size_t> places;
  for (size_t at = 0; at < run.cells.size(); ++at) places[whole_key(run.cells[at])] = at;
  for (CellResults& cell : study.cells) {
    const auto twin = places.find(whole_key(cell));
    if (twin == places.end()) {
      run.cells.push_back(std::move(cell));
      continue;
    }
    CellResults& kept = run.cells[twin->second];
    const std::shared_ptr<const Speed> speed = kept.speed ? kept.speed : cell.speed;
    if (cell.scored.size() > kept.scored.size()) kept = std::move(cell);
    kept.speed = speed;
  }
}

// Tables go by label and budget, and would pool two cells that share both.
void make_labels_unique(std::vector<CellResults>& cells) {
  std::map<std::string, std::string> press_of;
  std::map<std::string, std::string> cell_of;
  for (CellResults& cell : cells) {
    CellInfo& info = cell.info;
    if (press_of.emplace(info.label, info.press).first->second != info.press) {
      info.label = info.press;
    }
    if (cell_of.emplace(prompts_key(cell) + cell_name(info), info.cell_id).first->second !=
        info.cell_id) {
      info.label = info.cell_id;
    }
  }
}

// The tool or the folder's own name, where that is enough to tell the runs apart.
std::vector<std::string> run_names(const std::vector<Study>& runs) {
  std::vector<std::string> names;
  for (const Study& run : runs) {
    const auto tool = run.settings.find("tool");
    const bool is_peer = tool != run.settings.end() && tool->second != "kvbench";
    const std::filesystem::path folder = (std::filesystem::path(run.name) / "").parent_path();
    names.push_back(is_peer ? tool->second : folder.filename().string());
  }
  if (std::set(names.begin(), names.end()).size() == names.size()) return names;
  std::ranges::transform(runs, names.begin(), &Study::name);
  return names;
}

using NamesOf = std::vector<std::string> (*)(const CellInfo&);

template <typename T>
std::vector<std::string> texts(const std::optional<T>& value) {
  return value ? std::vector{fmt::format("{}", *value)} : std::vector<std::string>{};
}

// Returns a test of whether a cell has one of the values. Every cell passes if there are none.
template <typename T>
auto matcher(const Study& study, std::string_view kind, const std::vector<T>& values,
             NamesOf names_of) {
  std::set<std::string> known;
  for (const CellResults& cell : study.cells) {
    for (const std::string& name : names_of(cell.info)) known.insert(name);
  }
  std::set<std::string> wanted;
  for (const T& value : values) {
    if (known.contains(*wanted.insert(fmt::format("{}", value)).first)) continue;
    throw InputError("{}: no cell has the {} {}; there are: {}", study.name, kind, value,
                     known.empty() ? "none" : listed({known.begin(), known.end()}, 20));
  }
  return [wanted, names_of](const CellInfo& cell) {
    const auto is_wanted = [&](const std::string& name) { return wanted.contains(name); };
    return wanted.empty() || std::ranges::any_of(names_of(cell), is_wanted);
  };
}

// A name stands for every call of that press, and "name()" for the call with its defaults.
std::vector<std::string> calls_meant(const std::vector<std::string>& wanted, const Study& study) {
  std::set<std::string> calls;
  for (const std::string& text : wanted) {
    bool is_known = false;
    for (const CellResults& cell : study.cells) {
      const std::string& call = cell.info.press;
      if (call != text && !call.starts_with(text + "(") && call + "()" != text) continue;
      calls.insert(call);
      is_known = true;
    }
    const auto is_label = [&](const CellResults& cell) { return cell.info.label == text; };
    if (!is_known || std::ranges::any_of(study.cells, is_label)) calls.insert(text);
  }
  return {calls.begin(), calls.end()};
}

}  // namespace

std::vector<Study> read_any_results(const std::filesystem::path& path, const PeerScorer& scorer,
                                    bool all_cells) {
  std::vector<Study> studies = read_peer_runs(path, scorer);
  if (studies.empty()) studies.push_back(read_results(path, all_cells));
  return studies;
}

Study combine(std::vector<Study> studies) {
  Study all;
  std::vector<Study> runs;
  for (const Study& study : studies) all.name += (all.name.empty() ? "" : ", ") + study.name;
  shorten_names(studies);
  tell_models_apart(studies, all.warnings);
  for (Study& study : studies) {
    all.complete &= study.complete;
    for (const std::string& warning : study.warnings) {
      all.warnings.push_back(studies.size() > 1 ? study.name + ": " + warning : warning);
    }
    const auto run =
        std::ranges::find_if(runs, [&](const Study& one) { return conflict(one, study).empty(); });
    if (run != runs.end()) {
      pool(std::move(study), *run);
      continue;
    }
    if (!runs.empty()) {
      all.warnings.push_back(fmt::format("{} and {} are shown as separate runs: {}", runs[0].name,
                                         study.name, conflict(runs[0], study)));
    }
    runs.push_back(std::move(study));
  }
  if (!runs.empty()) all.settings = runs.front().settings;
  const std::vector<std::string> names = run_names(runs);
  for (size_t at = 0; at < runs.size(); ++at) {
    make_labels_unique(runs[at].cells);
    const bool has_earlier =
        !std::ranges::all_of(runs[at].cells, &std::string::empty, &CellResults::run);
    for (CellResults& cell : runs[at].cells) {
      if (runs.size() > 1 || has_earlier)
        cell.run = names[at] + (cell.run.empty() ? "" : ", ") + cell.run;
      all.cells.push_back(std::move(cell));
    }
  }
  title_user_data(all.cells);
  return all;
}

void select(const Subset& selection, Study& study) {
  using Cell = const CellInfo&;
  const auto models = matcher(study, "model", selection.models, [](Cell cell) {
    return std::vector{cell.model, cell.model.substr(0, cell.model.rfind('#'))};
  });
  const auto tasks = matcher(study, "task", selection.tasks,
                             [](Cell cell) { return std::vector{cell.task, cell.subtask}; });
  const auto lengths = matcher(study, "length", selection.lengths,
                               [](Cell cell) { return texts(cell.context_length); });
  const auto protocols = matcher(study, "protocol", selection.protocols,
                                 [](Cell cell) { return std::vector{cell.protocol}; });
  const auto presses = matcher(study, "press", calls_meant(selection.presses, study),
                               [](Cell cell) { return std::vector{cell.press, cell.label}; });
  const auto ratios = matcher(study, "ratio", selection.ratios,
                              [](Cell cell) { return texts(cell.compression_ratio); });
  const auto budgets = matcher(study, "token budget", selection.token_budgets,
                               [](Cell cell) { return texts(cell.token_budget); });
  const auto caps = matcher(study, "byte budget", selection.byte_budgets, [](Cell cell) {
    const std::optional<ByteCap> cap = byte_cap_of(cell);
    return cap ? std::vector{cap->text()} : std::vector<std::string>{};
  });
  const bool names_budgets = !selection.ratios.empty() || !selection.token_budgets.empty() ||
                             !selection.byte_budgets.empty();
  const size_t dropped = std::erase_if(study.cells, [&](const CellResults& cell) {
    const CellInfo& info = cell.info;
    const bool has_budget = !names_budgets || (!selection.ratios.empty() && ratios(info)) ||
                            (!selection.token_budgets.empty() && budgets(info)) ||
                            (!selection.byte_budgets.empty() && caps(info));
    return !(models(info) && tasks(info) && lengths(info) && protocols(info) &&
             (info.is_reference() || (presses(info) && has_budget)));
  });
  if (dropped > 0 && study.cells.empty()) {
    throw InputError("{}: no cell has all that was selected", study.name);
  }
  keep_turns(selection.turns, study);
  title_user_data(study.cells);
}

}  // namespace kvbench::results
