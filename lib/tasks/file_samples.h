#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/table/table_file.h"
#include "base/table/unused_columns.h"
#include "tasks/options.h"
#include "tasks/task.h"

namespace kvbench::tasks {

// Samples that are stored in tables. Only their places are kept, and a row is read again on demand.
class FileSamples : public Samples {
 public:
  struct RowReader {
    std::vector<std::string> columns;  // as in TableFileOptions
    // Returns a row's samples, if any. It is called again later, and must then give the same ones.
    std::function<std::vector<Sample>(const Row&)> read;
    // Fills in a sample's key, except for context_id. Returns false to leave the sample out.
    std::function<bool(SampleKey&)> accept;
    std::function<bool()> is_full = [] { return false; };
    std::string_view ignored_columns{};  // as in UnusedColumns
  };

  explicit FileSamples(AnswerOptions answer = {}) : answer_(std::move(answer)) {}

  // Checks every row that it reads. Throws InputError, with file and line.
  void add(const std::filesystem::path& path, const RowReader& reader);
  // Puts the samples of one context together. Contexts stay in the order of their first samples.
  void group_by_context();
  void keep_first(int64_t count) { entries_.resize(count); }
  // A reader adds the objects within a row here.
  UnusedColumns& unused() { return unused_; }

  [[nodiscard]] int64_t size() const override { return std::ssize(entries_); }
  [[nodiscard]] SampleKey key(int64_t index) const override { return entries_[index].key; }
  [[nodiscard]] Sample at(int64_t index) const override;
  [[nodiscard]] SampleOutline outline(int64_t index) const override {
    return entries_[index].outline;
  }
  [[nodiscard]] PartHashes varying_parts() const override;
  [[nodiscard]] std::vector<std::string> warnings() const override {
    return unused_.warnings("the task's data");
  }

 private:
  struct Table {
    TableFile file;
    std::function<std::vector<Sample>(const Row&)> read;
  };
  struct Entry {
    SampleKey key;
    std::shared_ptr<const Table> table;
    RowPlace place;
    size_t member = 0;  // the index among the row's samples
    SampleOutline outline;
    std::vector<uint64_t> parts;  // a hash of each
  };

  AnswerOptions answer_;
  UnusedColumns unused_;
  std::vector<Entry> entries_;
};

}  // namespace kvbench::tasks
