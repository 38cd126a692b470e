#include <unistd.h>

#include <cstdlib>

#include <cerrno>
#include <memory>
#include <system_error>
#include "base/errors.h"
#include "base/io/files.h"
#include "base/io/python.h"
#include "base/json.h"
#include "results/format/escape.h"
#include "results/record/json_fields.h"
#include "results/render/figures.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

void remove_folder(const char* folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

// A longer name would leave no room for the data.
std::string label(std::string_view text, size_t longest = 60) {
  return abbreviated(printable(text), longest);
}

Json series_json(const std::vector<Series>& all) {
  Json list = Json::array();
  for (const Series& series : all) {
    list.push_back({{"name", label(series.name)},
                    {"is_control", series.is_control},
                    {"is_reference", series.is_reference},
                    {"is_level", series.is_level}});
    for (const auto& [x, y, low, high] : series.points)
      list.back()["points"].push_back({x, y, low, high});
  }
  return list;
}

Json figure_json(const Figure& figure) {
  Json object{{"title", label(figure.title, 300)},
              {"heat_label", figure.heat_label},
              {"width", field_json(figure.width)},
              {"height", field_json(figure.height)},
              {"intervals", figure.intervals}};
  for (Panel panel : figure.panels) {
    for (std::string& name : panel.row_names) name = label(name);
    for (std::string& name : panel.x_names) name = label(name);
    object["panels"].push_back({{"title", label(panel.title, 150)},
                                {"x_label", label(panel.x_label, 150)},
                                {"y_label", label(panel.y_label, 150)},
                                {"measure", panel.measure},
                                {"x_names", panel.x_names},
                                {"x_is_index", panel.x_is_index},
                                {"curves", series_json(panel.curves)},
                                {"levels", series_json(panel.levels)},
                                {"frontier", panel.frontier},
                                {"heat", panel.heat},
                                {"row_names", panel.row_names},
                                {"column_names", panel.column_names}});
  }
  return object;
}

}  // namespace

std::vector<std::string> draw_figures(const std::vector<Figure>& figures,
                                      const std::string& format) {
  if (figures.empty()) return {};
  Json descriptions = Json::array();
  for (const Figure& figure : figures) descriptions.push_back(figure_json(figure));
  std::string name = fs::temp_directory_path() / "kvbench-plot-XXXXXX";
  const std::unique_ptr<char, void (*)(const char*)> made(mkdtemp(name.data()), remove_folder);
  if (!made) throw RunError("{}: cannot create: {}", name, std::generic_category().message(errno));
  const fs::path folder = name;
  const fs::path input = folder / "figures.json";
  write_atomically(input, dump_json(descriptions));
  const ProgramResult result = run_python("apps/plot/plot.py", {input.string(), format});
  constexpr int kTooSmall = 4;  // as in plot.py
  if (result.status == kTooSmall) {
    throw InputError(
        "the figure's size leaves no room for its panels; raise --width or --height, or select "
        "fewer cells");
  }
  if (result.status != 0 || result.signal != 0) {
    throw RunError("the figures could not be drawn; is Matplotlib installed? (status {})",
                   result.status);
  }
  std::vector<std::string> files;
  files.reserve(figures.size());
  for (size_t at = 0; at < figures.size(); ++at) {
    files.push_back(read_bytes(folder / fmt::format("{}.{}", at, format)));
  }
  return files;
}

}  // namespace kvbench::results
