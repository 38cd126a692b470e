#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "results/import/peers.h"
#include "results/record/study.h"

// Turns the folders that a user names into the one study that a table shows.
namespace kvbench::results {

// Reads a folder of ours, or the runs of another tool that a folder holds.
std::vector<Study> read_any_results(const std::filesystem::path& path, const PeerScorer& scorer,
                                    bool all_cells);

// Folders whose descriptions (see description.h) agree in all but the model are pooled, and a cell
// that they both hold counts once. Others get different CellResults::run, which no average or test
// crosses, and a warning that says why.
Study combine(std::vector<Study> studies);

// An empty list allows everything. The references are kept whatever presses and budgets are named.
struct Subset {
  std::vector<std::string> models;
  std::vector<std::string> tasks;  // or subtasks
  std::vector<int64_t> lengths;
  std::vector<std::string> protocols;
  std::vector<std::string> presses;  // names, calls or labels
  std::vector<double> ratios;
  std::vector<int64_t> token_budgets;
  std::vector<std::string> byte_budgets{};  // as ByteCap::text spells them
  std::vector<int64_t> turns{};
};

// Throws InputError for a value that no cell has.
void select(const Subset& selection, Study& study);

}  // namespace kvbench::results
