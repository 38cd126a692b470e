#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Tables of plain texts, and their output formats. Each format escapes every text.
namespace kvbench::results {

enum class Mark : uint8_t { kNone, kBest, kNotWorse };

struct GridCell {
  std::string text;
  std::string detail;  // follows in smaller type
  Mark mark = Mark::kNone;
  std::optional<double> sort_key;
};
using GridRow = std::vector<GridCell>;

struct Grid {
  std::string title;
  std::vector<std::string> header;
  std::vector<std::string> groups{};  // an upper header for each column, or none; HTML has none
  size_t text_columns = 1;            // these come first and name the row; the others hold numbers
  std::vector<GridRow> rows;
  std::vector<GridRow> footer;
};

struct Sheet {
  std::vector<Grid> grids;
  std::vector<std::string> notes;  // about all of them
  // These two matter only in LaTeX, where the notes are otherwise part of each caption.
  bool has_notes_below = false;
  std::string label{};  // of the first table; later ones add -2, -3 and so on
};

// Throws InputError unless LaTeX's \label can take the text as it is.
void check_label(const std::string& label);

// A grid that is wider than 100 columns continues below.
std::string to_text(const Sheet& sheet);
std::string to_markdown(const Sheet& sheet);
// Needs the packages booktabs and graphicx.
std::string to_latex(const Sheet& sheet);
std::string to_html(const Sheet& sheet);

}  // namespace kvbench::results
