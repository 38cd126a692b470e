#include "run/tools/stored_params.h"

#include <map>

#include "base/errors.h"
#include "base/lists.h"
#include "base/scan.h"
#include "presses/registry/catalog.h"

namespace kvbench::run {
namespace {

std::string params_of_call(const std::string& call) {
  if (call == results::kNoContextPress) return "{}";
  // A results folder may come from anyone, so nothing that a call names is opened.
  if (contains(call, "script") || call.find_first_of("#/") != std::string::npos) return "";
  try {
    return presses::parse_press(call).params;
  } catch (const InputError&) {
    return "";  // it is another tool's press
  }
}

}  // namespace

std::vector<std::string> add_missing_params(results::Study& study) {
  std::map<std::string, std::string> by_call;
  for (const results::CellResults& cell : study.cells) {
    if (!cell.info.params.text.empty()) by_call.emplace(cell.info.press, cell.info.params.text);
  }
  std::vector<std::string> unknown;
  for (results::CellResults& cell : study.cells) {
    results::CellInfo& info = cell.info;
    if (!info.params.text.empty()) continue;
    if (!by_call.contains(info.press)) by_call[info.press] = params_of_call(info.press);
    info.params.text = by_call[info.press];
    if (info.params.text.empty()) add_once(info.press, unknown);
  }
  return unknown;
}

}  // namespace kvbench::run
