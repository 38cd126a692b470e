#include "results/record/sample_list.h"

#include <algorithm>

#include "results/format/escape.h"
#include "results/record/json_fields.h"

namespace kvbench::results {
namespace {

void visit_fields(auto& list, const auto& visit) {
  visit("task", list.task);
  visit("subtask", list.subtask);
  visit("context_length", list.context_length);
  visit("repeats", list.repeats);
  visit("ids", list.ids);
}

}  // namespace

std::vector<SampleList> sample_lists_in(const Json& file) {
  std::vector<Json> objects;
  read_field(file, "samples", objects);
  std::vector<SampleList> lists;
  for (const Json& object : objects) {
    visit_fields(lists.emplace_back(),
                 [&](const char* name, auto& field) { read_field(object, name, field); });
    SampleList& list = lists.back();
    if (read_field(object, "turns", list.turns) && list.turns.size() != list.ids.size()) {
      throw InputError(R"("turns" has {} numbers, but there are {} "ids")", list.turns.size(),
                       list.ids.size());
    }
  }
  return lists;
}

Json sample_lists_json(const std::vector<SampleList>& lists) {
  Json objects = Json::array();
  for (const SampleList& list : lists) {
    Json& object = objects.emplace_back();
    visit_fields(list,
                 [&](const char* name, const auto& field) { object[name] = field_json(field); });
    if (std::ranges::any_of(list.turns, [](int64_t turns) { return turns > 1; })) {
      object["turns"] = list.turns;
    }
  }
  return objects;
}

// Texts are kept as they will read once they have been written.
SampleFilter::SampleFilter(const std::vector<SampleList>& lists,
                           const std::vector<PlannedCell>& plan) {
  for (const PlannedCell& cell : plan) {
    if (cell.stopped_after > 0) stops_[valid_utf8(cell_key(cell.info))] = cell.stopped_after;
  }
  for (const SampleList& list : lists) {
    Wanted& wanted = wanted_[{list.task, valid_utf8(list.subtask), list.context_length}];
    wanted.repeats = list.repeats;
    for (int64_t at = 0; at < std::ssize(list.ids); ++at) {
      wanted.samples[valid_utf8(list.ids[at])] = {at, list.turns.empty() ? 1 : list.turns.at(at)};
    }
  }
}

bool SampleFilter::leaves_out(const Record& record) const {
  const CellInfo& cell = record.cell;
  const auto found = wanted_.find(std::tie(cell.task, cell.subtask, cell.context_length));
  if (found == wanted_.end()) return false;
  const Wanted& wanted = found->second;
  const auto sample = wanted.samples.find(record.sample_id);
  if (record.repeat >= wanted.repeats || sample == wanted.samples.end() ||
      record.turn >= sample->second.turns) {
    return true;
  }
  const auto stop = stops_.empty() ? stops_.end() : stops_.find(cell_key(cell));
  return stop != stops_.end() && sample->second.place >= stop->second;
}

}  // namespace kvbench::results
