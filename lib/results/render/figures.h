#pragma once

#include <array>
#include <string>
#include <vector>

#include <optional>
#include "results/record/study.h"

// Figures are described here and drawn by apps/plot, with Matplotlib.
namespace kvbench::results {

struct Series {
  std::string name;
  bool is_control = false;
  bool is_level = false;  // its one point holds for every x
  bool is_reference = false;
  struct Point {
    double x;
    double y;
    double low;
    double high;
  };
  std::vector<Point> points;
};

// Holds either curves or a heat map.
struct Panel {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::string measure;  // panels of the same measure share their y axis

  std::vector<Series> curves;
  std::vector<Series> levels;                   // of the references, each with one point
  std::vector<std::array<double, 2>> frontier;  // the x and y of its cells, from the smallest

  // If x is a parameter or the turn, its values. Unless all are numbers, x is an index into them.
  std::vector<std::string> x_names;
  bool x_is_index = false;

  std::vector<std::vector<double>> heat;  // by row, in percent; NaN where there is no value
  std::vector<std::string> row_names;     // if there are none, rows and columns are numbered
  std::vector<std::string> column_names;
};

struct Figure {
  std::string title;
  std::string heat_label;
  bool is_flat = false;           // each of its heat maps has a single colour
  std::vector<Panel> panels;      // none if the study lacks the data
  std::optional<double> width{};  // in inches; by default what suits the panels
  std::optional<double> height{};
  std::string intervals = "bands";  // or bars, or none
};

// The kinds of figures, apart from param:NAME.
std::vector<std::string> figure_kinds();
// Throws InputError unless it is one of those or param:NAME. Returns whether the figure has curves.
bool check_figure_kind(const std::string& kind);

// `kind` is ratio, bytes, read_bytes, summed_cache_bytes, turn or param:NAME (the measure against
// that), depth (the score by needle depth and context length) or kept (the share kept by layer and
// head). A figure shows as many cells as it legibly can, and its title says if that is not all.
Figure make_figure(const Study& study, const std::string& kind, const std::string& measure);

// The bytes of a file for each figure. `format` is svg, pdf or png.
std::vector<std::string> draw_figures(const std::vector<Figure>& figures,
                                      const std::string& format);

}  // namespace kvbench::results
