#include "results/record/sample_list.h"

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
  }
  return lists;
}

Json sample_lists_json(const std::vector<SampleList>& lists) {
  Json objects = Json::array();
  for (const SampleList& list : lists) {
    Json& object = objects.emplace_back();
    visit_fields(list,
                 [&](const char* name, const auto& field) { object[name] = field_json(field); });
  }
  return objects;
}

// Texts are kept as they will read once they have been written.
SampleFilter::SampleFilter(const std::vector<SampleList>& lists) {
  for (const SampleList& list : lists) {
    Wanted& wanted = wanted_[{list.task, valid_utf8(list.subtask), list.context_length}];
    wanted.repeats = list.repeats;
    for (const std::string& id : list.ids) wanted.ids.insert(valid_utf8(id));
  }
}

bool SampleFilter::leaves_out(const Record& record) const {
  const CellInfo& cell = record.cell;
  const auto found = wanted_.find(std::tie(cell.task, cell.subtask, cell.context_length));
  if (found == wanted_.end()) return false;
  return record.repeat >= found->second.repeats || !found->second.ids.contains(record.sample_id);
}

}  // namespace kvbench::results
