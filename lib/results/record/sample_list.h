#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/json_fwd.h"
#include "results/record/record.h"
#include "results/record/study.h"

// The samples that a config asks for. A predictions file may also hold those of earlier configs.
namespace kvbench::results {

struct SampleList {
  std::string task;
  std::string subtask;
  std::optional<int64_t> context_length;
  int64_t repeats = 1;
  std::vector<std::string> ids{};  // in the order in which a cell that may stop takes them
  std::vector<int64_t> turns{};    // of each sample; if it is empty, each has one
};

// From a file's `samples`, which kvbench 0.1 did not write. Throws InputError.
std::vector<SampleList> sample_lists_in(const Json& file);
Json sample_lists_json(const std::vector<SampleList>& lists);

class SampleFilter {
 public:
  explicit SampleFilter(const std::vector<SampleList>& lists = {},
                        const std::vector<PlannedCell>& plan = {});

  // Whether a list covers the record's task, but lacks its sample, repeat or turn, or its cell
  // stopped before that sample.
  [[nodiscard]] bool leaves_out(const Record& record) const;

 private:
  struct Listed {
    int64_t place = 0;
    int64_t turns = 0;
  };
  struct Wanted {
    int64_t repeats = 0;
    std::unordered_map<std::string, Listed> samples;  // by id
  };
  std::map<std::tuple<std::string, std::string, std::optional<int64_t>>, Wanted, std::less<>>
      wanted_;
  std::unordered_map<std::string, int64_t> stops_;  // by cell_key
};

}  // namespace kvbench::results
