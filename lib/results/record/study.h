#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "results/record/descriptor.h"
#include "results/record/record.h"

// A results folder in memory: the numbers of every line that counts, without the texts.
namespace kvbench::results {

struct Speed;

// One line. Ids are hashed; a hash is 0 if the line has none.
struct Observation {
  uint64_t context = 0;
  uint64_t sample = 0;
  int64_t repeat = 0;
  uint64_t prompt = 0;
  uint64_t kept = 0;
  uint64_t prediction = 0;
  uint64_t answers = 0;
  uint64_t description = 0;  // see description_hash
  LinePlace line{};
  uint32_t row = 0;      // in the cell's columns
  bool cut_off = false;  // by max_new_tokens
};

struct CellResults {
  CellInfo info;
  int64_t planned = 0;                // lines that the last config asks for
  int64_t errors = 0;                 // lines
  std::string first_error;            // first in the alphabet, whatever the order of lines
  std::vector<Observation> scored;    // the other lines, by context, sample and repeat
  std::filesystem::path record_file;  // empty if another tool made the results
  std::string run;                    // tells apart runs that must not be mixed; see combine.h
  std::string model_hash;             // tells models apart; empty if the lines have no fingerprint
  // The revision whose scores all lines are known to have. If it is 0, each line gives its own.
  int64_t scorer_revision = 0;
  std::map<std::string, int64_t> builds;  // how many scored lines each made
  // Each numeric field and metric, by Observation::row.
  std::map<std::string, std::vector<double>, std::less<>> columns;
  std::map<std::string, std::vector<double>> layer_means;
  std::map<std::string, int64_t> warnings;  // how many lines have each
  std::shared_ptr<const Speed> speed;       // if the folder has a bench.json with this cell

  // Empty if no line has it.
  [[nodiscard]] std::span<const double> column(std::string_view name) const;
  [[nodiscard]] bool lacks_lines() const {
    return static_cast<int64_t>(scored.size()) + errors < planned;
  }
};

// NaN if the line lacks it.
double value_in(std::span<const double> column, const Observation& line);

struct Study {
  std::string name;  // the folder, as the user wrote it
  bool complete = true;
  std::vector<CellResults> cells;
  std::vector<std::string> warnings;
  // The parts of a description (see description.h) that hold for all its lines.
  std::map<std::string, std::string> settings;
  std::set<std::string> builds;  // that last ran on the folder, or on its shards
};

// A cell that a config asks for, and how many lines (samples times repeats) it will have.
struct PlannedCell {
  CellInfo info;
  int64_t lines = 0;
  int64_t scorer_revision = 0;  // as in CellResults
};

// Gathers records into cells. Of two with the same cell, sample and repeat, the later counts.
class StudyBuilder {
 public:
  // Superseded lines are read again from this file; it is empty if there can be none.
  explicit StudyBuilder(std::filesystem::path record_file) : record_file_(std::move(record_file)) {}

  void add(const Record& record, LinePlace line = {});
  // The cells, by name. The result does not depend on the order of the lines that count.
  [[nodiscard]] std::vector<CellResults> finish() &&;

 private:
  struct LayerSums {
    std::vector<double> sums;
    int64_t lines = 0;
  };
  struct Draft {
    CellResults cell;
    std::vector<Observation> lines;
    std::map<uint32_t, std::string> errors;  // by row
    std::map<std::string, LayerSums> layers;
    std::map<std::string, int64_t> runs;  // scored lines, by what all of one run share
  };

  static void tally(const Record& record, int sign, Draft& draft);
  void keep_last_lines(Draft& draft) const;
  [[nodiscard]] CellResults finish(Draft draft) const;

  std::filesystem::path record_file_;
  std::unordered_map<std::string, Draft> drafts_;
};

}  // namespace kvbench::results
