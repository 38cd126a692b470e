#include "results/import/peer_files.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/table/table_file.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<fs::path>;

// KVCache-Factory's MODEL_BUDGET/LENGTH/SUBTASK is the deepest layout.
constexpr int kDeepestFolder = 3;

// Leaves out hidden files and folders, such as .ipynb_checkpoints. Gives nothing for a file.
Paths entries_of(const fs::path& folder) {
  check_interrupt();
  std::error_code ignored;
  Paths entries(fs::directory_iterator(folder, ignored), {});
  std::erase_if(entries,
                [](const fs::path& entry) { return entry.filename().native().starts_with('.'); });
  std::ranges::sort(entries);
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::string stem_of(const fs::path& file) { return without_gz(file).stem(); }

// The benchmarks' scorers write their figures beside the predictions.
bool may_hold_predictions(const fs::path& file) {
  const std::string stem = stem_of(file);
  return has_table_ending(file) && !is_folder(file) && stem != "metrics" && stem != "result" &&
         stem != "results" && file.filename() != kKvpressPredictions &&
         file.filename() != kPredictionsFile;
}

// RULER writes SUBTASK-0.jsonl, SUBTASK-1.jsonl and so on, when it runs a subtask in parts.
bool are_parts(const Paths& files, const std::string& subtask) {
  for (size_t part = 0; part < files.size(); ++part) {
    if (std::ranges::count(files, fmt::format("{}-{}", subtask, part), stem_of) != 1) return false;
  }
  return true;
}

class Search {
 public:
  Search(const PeerFormat& format, std::vector<std::string>& warnings)
      : format_(&format), warnings_(&warnings) {}

  void visit(const fs::path& folder, const fs::path& below) {
    const Paths entries = entries_of(folder);
    Paths tables;
    std::ranges::copy_if(entries, std::back_inserter(tables), may_hold_predictions);
    if (add_models(tables, below) || add_subtasks(tables, below) ||
        add_methods(folder, tables, below))
      return;
    if (std::ranges::distance(below) == kDeepestFolder) return;
    for (const fs::path& entry : entries) {
      // RULER keeps its prompts in data/, beside its predictions in pred/.
      if (is_folder(entry) && entry.filename() != "data") visit(entry, below / entry.filename());
    }
  }

  std::vector<PredictionFile> found;

 private:
  // A benchmark without subtasks, such as LongBench v2, names each file after a model or a method.
  bool add_models(Paths tables, const fs::path& below) {
    if (format_->subtasks.size() != 1) return false;
    const auto is_named = [&](const fs::path& table) {
      return !name_within(table.filename(), format_->subtasks).empty();
    };
    if (std::ranges::count_if(tables, is_named) == 1) return false;
    // Settings are often saved as JSON beside the predictions.
    std::erase_if(tables, [&](const fs::path& table) {
      return table.extension() == ".json" && !is_named(table);
    });
    for (const fs::path& table : tables) {
      found.push_back({table, format_->subtasks.front(), below / table.filename()});
    }
    return !tables.empty();
  }

  bool add_subtasks(const Paths& tables, const fs::path& below) {
    std::map<std::string, Paths> by_subtask;
    for (const fs::path& table : tables) {
      by_subtask[name_within(table.filename(), format_->subtasks)].push_back(table);
    }
    const Paths unnamed = by_subtask[""];
    by_subtask.erase("");
    if (by_subtask.empty()) return false;
    for (const auto& [subtask, files] : by_subtask) {
      if (!format_->subtask.empty() && subtask != format_->subtask) continue;
      for (const fs::path& file : choose(files, subtask)) found.push_back({file, subtask, below});
    }
    for (const fs::path& file : unnamed) {
      if (stem_of(file).starts_with("summary") || stem_of(file) == "submission") continue;
      warnings_->push_back(file.string() + " is left out, since its name holds no subtask");
    }
    return true;
  }

  bool add_methods(const fs::path& folder, const Paths& tables, const fs::path& below) {
    const std::string name =
        (fs::absolute(folder).lexically_normal() / "").parent_path().filename();
    const auto subtask = std::ranges::find_if(format_->subtasks, [&](const std::string& known) {
      return name == known || name == known + "_e";
    });
    if (subtask == format_->subtasks.end() || tables.empty()) return false;
    for (const fs::path& table : tables) {
      found.push_back({table, *subtask, below.parent_path() / stem_of(table), stem_of(table)});
    }
    return true;
  }

  Paths choose(const Paths& files, const std::string& subtask) {
    if (files.size() == 1 || are_parts(files, subtask)) return files;
    for (const std::string& stem :
         {format_->prefers_e ? subtask + "_e" : subtask, subtask, "preds_" + subtask}) {
      const auto own = std::ranges::find(files, stem, stem_of);
      if (own == files.end()) continue;
      for (const fs::path& file : files) {
        if (file == *own) continue;
        warnings_->push_back(fmt::format("{} is left out, since {} holds {}; score it by its path",
                                         file.string(), own->filename().string(), subtask));
      }
      return {*own};
    }
    throw InputError("{} and {} both hold {}; score each by its path", files[0].string(),
                     files[1].string(), subtask);
  }

  const PeerFormat* format_;
  std::vector<std::string>* warnings_;
};

void add_folders_holding(const fs::path& parent, std::string_view file, int levels, Paths& found) {
  for (const fs::path& entry : entries_of(parent)) {
    if (std::error_code ignored; fs::exists(entry / file, ignored)) found.push_back(entry);
    if (levels > 1) add_folders_holding(entry, file, levels - 1, found);
  }
}

}  // namespace

std::vector<PredictionFile> find_prediction_files(const fs::path& folder, const PeerFormat& format,
                                                  std::vector<std::string>& warnings) {
  Search search(format, warnings);
  search.visit(folder, {});
  return std::move(search.found);
}

Paths folders_holding(const fs::path& parent, std::string_view file) {
  Paths found;
  add_folders_holding(parent, file, kDeepestFolder, found);
  return found;
}

}  // namespace kvbench::results
