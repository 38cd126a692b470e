// What `import kvbench` calls through ctypes. The other side is apps/python/kvbench/_library.py.
#include <map>
#include <tuple>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/json.h"
#include "presses/user/python_link.h"
#include "results/folder/results_file.h"
#include "results/record/record_reader.h"
#include "run/config/config_file.h"
#include "run/sweep/runner.h"

namespace kvbench {
namespace {

template <typename Function>
Function function_at(const Json& address) {
  return reinterpret_cast<Function>(address.get<uintptr_t>());  // NOLINT(performance-no-int-to-ptr)
}

run::Config config_of(const Json& request) {
  const auto settings = request.at("settings").get<std::vector<std::string>>();
  Json document = request.at("config");
  if (document.is_string()) return run::load_config(document.get<std::string>(), settings);
  for (const std::string& setting : settings) run::apply_setting(setting, document);
  // So its paths start at the working folder, and its results go to results/study by default.
  return run::parse_config(document, "study");
}

Json run_for_python(const Json& request) {
  presses::use_running_python(function_at<presses::PythonServer>(request.at("serve")),
                              function_at<void (*)()>(request.at("interrupt")));
  const BorrowedInterrupts interrupts;
  const auto tell = [listener = function_at<void (*)(const char*)>(request.at("listener"))](
                        const Json& event) { listener(dump_json(event).c_str()); };
  const run::RunOptions options{.fresh = request.at("fresh").get<bool>(),
                                .note = [&](std::string_view note) { tell({{"note", note}}); },
                                .progress =
                                    [&](int64_t done, int64_t total, const std::string& remark) {
                                      tell({{"done", done}, {"total", total}, {"remark", remark}});
                                    }};
  run::Config config = config_of(request);
  if (const auto output = request.at("output").get<std::string>(); !output.empty()) {
    config.output = output;
  }
  const std::string folder = config.output;
  const run::RunResult result = run::run_study(std::move(config), options);
  return {{"folder", folder}, {"errors", result.errors}, {"warnings", result.study.warnings}};
}

// The [offset, size] in predictions.jsonl of each record that counts, in the order of tables.
Json places_of_records(const std::filesystem::path& folder) {
  const results::Study study = results::read_results(folder);
  // A study lists only the records that have a score, so those that failed are looked up.
  std::map<std::string, std::map<std::tuple<std::string, int64_t, int64_t>, results::LinePlace>>
      failed;
  const auto has_errors = [](const results::CellResults& cell) { return cell.errors > 0; };
  if (std::ranges::any_of(study.cells, has_errors)) {
    const auto visit = [&](const results::Record& record, results::LinePlace place) {
      auto& of_cell = failed[results::cell_key(record.cell)];
      const std::tuple answer(record.sample_id, record.turn, record.repeat);
      of_cell.erase(answer);
      if (!record.ok()) of_cell[answer] = place;
    };
    results::read_records(folder / results::kPredictionsFile, visit);
  }
  Json places = Json::array();
  const auto add = [&](results::LinePlace place) { places.push_back({place.offset, place.size}); };
  for (const results::CellResults& cell : study.cells) {
    for (const results::RecordDigest& record : cell.scored) add(record.place);
    for (const auto& [answer, place] : failed[results::cell_key(cell.info)]) add(place);
  }
  return places;
}

Json answer_python(const char* text) {
  const auto failure = [](const char* kind, const std::exception& error) {
    return Json{{"kind", kind}, {"error", error.what()}};
  };
  try {
    const Json request = Json::parse(text);
    if (request.at("op") == "run") return {{"value", run_for_python(request)}};
    return {{"value", places_of_records(request.at("folder").get<std::string>())}};
  } catch (const Interrupted& error) {
    return failure("interrupt", error);
  } catch (const InputError& error) {
    return failure("input", error);
  } catch (const std::exception& error) {
    return failure("run", error);
  }
}

}  // namespace
}  // namespace kvbench

// Takes and gives JSON. The reply lasts until the thread's next call.
extern "C" const char* kvbench_python_call(const char* request) {
  thread_local std::string reply;
  reply = kvbench::dump_json(kvbench::answer_python(request));
  return reply.c_str();
}
