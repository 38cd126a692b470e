#include <unistd.h>

#include <cstdlib>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/io/python.h"
#include "base/json.h"
#include "results/format/escape.h"
#include "results/render/figures.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "kvbench-plot-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      throw RunError("{}: cannot create: {}", name, last_system_error());
    }
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// A longer name would leave no room for the data.
std::string label(std::string_view text) { return abbreviated(printable(text), 60); }

Json labels(const std::vector<std::string>& texts) {
  Json list = Json::array();
  for (const std::string& text : texts) list.push_back(label(text));
  return list;
}

Json series_json(const std::vector<Series>& all) {
  Json list = Json::array();
  for (const Series& series : all) {
    Json& object = list.emplace_back();
    object["name"] = label(series.name);
    object["is_control"] = series.is_control;
    for (const auto& [x, y, low, high] : series.points) {
      object["points"].push_back(std::vector{x, y, low, high});
    }
  }
  return list;
}

Json figure_json(const Figure& figure) {
  Json object;
  object["title"] = abbreviated(printable(figure.title), 300);
  object["heat_label"] = figure.heat_label;
  for (const Panel& panel : figure.panels) {
    Json& fields = object["panels"].emplace_back();
    fields["title"] = abbreviated(printable(panel.title), 150);
    fields["x_label"] = label(panel.x_label);
    fields["y_label"] = label(panel.y_label);
    fields["curves"] = series_json(panel.curves);
    fields["levels"] = series_json(panel.levels);
    fields["heat"] = panel.heat;
    fields["row_names"] = labels(panel.row_names);
    fields["column_names"] = labels(panel.column_names);
  }
  return object;
}

}  // namespace

std::vector<std::string> draw_figures(const std::vector<Figure>& figures,
                                      const std::string& format) {
  if (figures.empty()) return {};
  Json descriptions = Json::array();
  for (const Figure& figure : figures) descriptions.push_back(figure_json(figure));
  const TemporaryFolder folder;
  const fs::path input = folder.path() / "figures.json";
  write_atomically(input, dump_json(descriptions));
  const ProgramResult result = run_python("apps/plot/plot.py", {input.string(), format});
  if (result.status != 0 || result.signal != 0) {
    throw RunError("the figures could not be drawn; is Matplotlib installed? (status {})",
                   result.status);
  }
  std::vector<std::string> files;
  files.reserve(figures.size());
  for (size_t at = 0; at < figures.size(); ++at) {
    files.push_back(read_bytes(folder.path() / fmt::format("{}.{}", at, format)));
  }
  return files;
}

}  // namespace kvbench::results
