#include "model/source_exporter.h"

#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "base/hash.h"
#include "base/io/files.h"
#include "base/io/paths.h"
#include "base/io/python.h"

namespace kvbench::model {
namespace {

void run_with(std::vector<std::string> arguments, const ModelSource& source,
              const std::filesystem::path& output) {
  arguments.insert(arguments.begin(), {"--errors-to-stdout", "--output=" + output.string()});
  if (!source.revision.empty()) arguments.push_back("--revision=" + source.revision);
  arguments.insert(arguments.end(), {"--", source.name});

  check_script(run_python("apps/export/export.py", arguments), source.name + ": the exporter");
}

}  // namespace

void run_exporter(const ModelSource& source, const std::filesystem::path& output, bool again) {
  run_with(again ? std::vector<std::string>{"--again"} : std::vector<std::string>{}, source,
           output);
}

std::string exporter_version() {
  const std::filesystem::path folder = project_home() / "apps/export/kvbench_export";
  std::set<std::filesystem::path> files;
  std::error_code absent;  // which run_exporter reports
  for (const auto& file : std::filesystem::directory_iterator(folder, absent)) {
    if (file.path().extension() == ".py") files.insert(file.path());
  }
  Hasher code;
  for (const std::filesystem::path& file : files) code.add(read_bytes(file));
  return code.hex();
}

void convert_artefact(const std::string& location, const std::string& member,
                      const std::filesystem::path& output) {
  run_with({"--artefact=" + member}, {location}, output);
}

}  // namespace kvbench::model
