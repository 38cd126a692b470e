#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "results/record/descriptor.h"
#include "results/record/record.h"

// A results folder in memory. It has the numbers of every record that counts, but not the texts.
namespace kvbench::results {

struct Speed;

// A record with its ids and texts hashed. The hash of an empty text is 0.
struct RecordDigest {
  uint64_t context = 0;
  uint64_t sample = 0;
  int64_t turn = 0;
  int64_t repeat = 0;
  uint64_t prompt = 0;
  uint64_t kept = 0;
  uint64_t prediction = 0;
  uint64_t answers = 0;
  uint64_t description = 0;  // see description_hash
  LinePlace place{};
  uint32_t row = 0;      // in the cell's columns
  bool cut_off = false;  // by max_new_tokens

  // Names the answer within its cell.
  [[nodiscard]] auto answer() const { return std::tuple(sample, turn, repeat); }
  [[nodiscard]] auto order() const { return std::tuple(context, sample, turn, repeat); }
};

struct CellResults {
  CellInfo info;
  int64_t planned = 0;               // records that the last config asks for
  int64_t stopped_after = 0;         // as in PlannedCell
  int64_t errors = 0;                // records
  std::string first_error;           // in the alphabet, so that order does not matter
  std::vector<RecordDigest> scored;  // the records without an error, by RecordDigest::order
  std::map<int64_t, int64_t> errors_by_turn;
  std::vector<int64_t> turns;  // If there are any, it has only the records of these; see turns.h.
  std::filesystem::path predictions_file;  // empty if another tool made the results
  std::string run;                         // tells apart runs that must not be mixed; see combine.h
  std::string model_hash;                  // empty if the records have no fingerprint
  // These two are set only for the user's own data; see title_user_data.
  std::string data_file;  // without its folder and ending
  std::string data_title;
  // All records are known to have the scores of this revision. If it is 0, each gives its own.
  int64_t scorer_revision = 0;
  std::map<std::string, int64_t> builds;  // how many scored records each made
  // Each numeric field and metric, by RecordDigest::row.
  std::map<std::string, std::vector<double>, std::less<>> columns;
  std::map<std::string, std::vector<double>> layer_means;
  std::map<std::string, int64_t> warnings;  // how many records have each
  std::shared_ptr<const Speed> speed;       // if the folder has a bench.json with this cell

  // The column is empty if no record has a value for it.
  [[nodiscard]] std::span<const double> column(std::string_view name) const;
  // Reads the whole record from the predictions file. Throws InputError if that has changed.
  [[nodiscard]] Record read(const RecordDigest& digest) const;
  [[nodiscard]] bool lacks_records() const {
    return static_cast<int64_t>(scored.size()) + errors < planned;
  }
};

// Gives NaN if the record has no value in the column.
double value_in(std::span<const double> column, const RecordDigest& record);

struct Study {
  std::string name;  // the folder, as the user wrote it
  bool complete = true;
  std::vector<CellResults> cells;
  std::vector<std::string> warnings;
  // The parts of a description (see description.h) that hold for all its records.
  std::map<std::string, std::string> settings;
  std::set<std::string> builds;  // that last ran on the folder, or on its shards
};

// A cell that a config asks for, and how many records (turns times repeats) it will have.
struct PlannedCell {
  CellInfo info;
  int64_t lines = 0;
  int64_t scorer_revision = 0;  // as in CellResults
  // If it reached the config's precision early, it takes only this many of its list's samples.
  int64_t stopped_after = 0;
};

// Gathers records into cells. Of two with the same cell, sample, turn and repeat, the later counts.
class StudyBuilder {
 public:
  // Superseded records are read again from this file. The path may be empty if there can be none.
  explicit StudyBuilder(std::filesystem::path predictions_file)
      : predictions_file_(std::move(predictions_file)) {}

  void add(const Record& record, LinePlace place = {});
  // Returns the cells sorted by name. The result does not depend on the order of the records.
  [[nodiscard]] std::vector<CellResults> finish() &&;

 private:
  struct LayerSums {
    std::vector<double> sums;
    int64_t lines = 0;
  };
  struct PartialCell {
    CellResults cell;
    std::vector<RecordDigest> lines;
    std::map<uint32_t, std::string> errors;  // by row
    std::map<std::string, LayerSums> layers;
    std::map<std::string, int64_t>
        runs;  // scored records, by model, seed, dtype, variant and metric
  };

  static void tally(const Record& record, int sign, PartialCell& partial);
  static void keep_last_records(PartialCell& partial);
  [[nodiscard]] CellResults finish(PartialCell partial) const;

  std::filesystem::path predictions_file_;
  std::unordered_map<std::string, PartialCell> partial_cells_;
};

}  // namespace kvbench::results
