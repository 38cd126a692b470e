#include "results/format/grid.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include <cctype>
#include "base/errors.h"
#include "base/utf8.h"
#include "results/format/escape.h"

namespace kvbench::results {
namespace {

constexpr size_t kTerminalWidth = 100;
constexpr size_t kLatexRowsOnPage = 32;
constexpr size_t kMostWaitingFloats = 16;  // LaTeX gives up at 18 or, since 2015, at 52
constexpr std::string_view kGap = "  ";
constexpr std::string_view kDagger = "†";

bool has_mark(const Sheet& sheet, Mark mark) {
  return std::ranges::any_of(sheet.grids, [&](const Grid& grid) {
    return std::ranges::any_of(grid.rows, [&](const GridRow& row) {
      return std::ranges::count(row, mark, &GridCell::mark) > 0;
    });
  });
}

// `best` and `not_worse` are how the output format refers to the two marks.
std::vector<std::string> notes_of(const Sheet& sheet, std::string_view best = "Bold:",
                                  std::string_view not_worse = "Marked †:") {
  std::vector<std::string> notes = sheet.notes;
  if (has_mark(sheet, Mark::kBest)) {
    notes.push_back(
        fmt::format("{} the best at its budget, among caches of about the same size.", best));
  }
  if (has_mark(sheet, Mark::kNotWorse)) {
    notes.push_back(fmt::format("{} not significantly worse than the best (paired test, Holm, 5%).",
                                not_worse));
  }
  return notes;
}

// What follows a number in a terminal. A bracket needs no blank before it.
std::string mark_and_detail(const GridCell& cell) {
  const std::string detail = printable(cell.detail);
  if (cell.mark == Mark::kNone) return detail.empty() ? "" : ' ' + detail;
  const char* gap = detail.empty() || detail.starts_with('[') ? "" : " ";
  return fmt::format("{}{}{}", cell.mark == Mark::kBest ? "*" : kDagger, gap, detail);
}

GridRow header_of(const Grid& grid) {
  GridRow row;
  for (const std::string& name : grid.header) row.push_back({.text = name});
  return row;
}

std::string group_of(const Grid& grid, size_t column) {
  return column < grid.groups.size() ? grid.groups[column] : "";
}

bool starts_group(const Grid& grid, size_t column) {
  return column == 0 || group_of(grid, column) != group_of(grid, column - 1);
}

// Markdown has one row of headers, so each names its group too.
GridRow joined_header(const Grid& grid) {
  GridRow row = header_of(grid);
  for (size_t column = 0; column < grid.groups.size(); ++column) {
    if (!grid.groups[column].empty()) row[column].text.insert(0, grid.groups[column] + ": ");
  }
  return row;
}

std::string padded(const std::string& text, size_t width, bool on_right) {
  const std::string padding(width - std::min(width, display_width(text)), ' ');
  return on_right ? text + padding : padding + text;
}

size_t widest(const std::vector<std::string>& texts) {
  size_t width = 0;
  for (const std::string& text : texts) width = std::max(width, display_width(text));
  return width;
}

// The header, the rows and the footer of one column, all of one width.
std::vector<std::string> text_column(const Grid& grid, size_t column) {
  const bool is_text = column < grid.text_columns;
  std::vector<std::string> details;
  details.reserve(grid.rows.size());
  for (const GridRow& row : grid.rows) details.push_back(mark_and_detail(row[column]));
  const size_t detail_width = is_text ? 0 : widest(details);
  std::vector<std::string> lines{printable(grid.header[column])};
  for (size_t at = 0; at < grid.rows.size(); ++at) {
    lines.push_back(printable(grid.rows[at][column].text) +
                    padded(details[at], detail_width, true));
  }
  for (const GridRow& row : grid.footer) lines.push_back(printable(row[column].text));
  const size_t width = widest(lines);
  for (std::string& line : lines) line = padded(line, width, is_text);
  return lines;
}

// Leaves out the rows that have nothing in this panel but their `names`.
std::string text_panel(const Grid& grid, const std::vector<std::string>& lines,
                       const std::vector<std::string>& names) {
  const std::string rule = std::string(display_width(lines.front()), '-') + '\n';
  std::string text;
  for (size_t at = 0; at < lines.size(); ++at) {
    if (at == 1 || at == 1 + grid.rows.size()) text += rule;
    const bool has_figures = grid.header.size() > grid.text_columns;
    if (has_figures && lines[at].find_first_not_of(' ', names[at].size()) == std::string::npos)
      continue;
    text += lines[at].substr(0, lines[at].find_last_not_of(' ') + 1) + '\n';
  }
  return text + '\n';
}

std::string text_panels(const Grid& grid) {
  std::vector<std::string> names(1 + grid.rows.size() + grid.footer.size());
  std::vector<std::string> lines = names;
  std::string groups;  // the line above the header
  std::string text;
  const auto end_panel = [&] {
    if (!groups.empty()) text += std::exchange(groups, "") + '\n';
    text += text_panel(grid, std::exchange(lines, names), names);
  };
  for (size_t column = 0; column < grid.header.size(); ++column) {
    const std::vector<std::string> cells = text_column(grid, column);
    const std::string group = printable(group_of(grid, column));
    if (starts_group(grid, column)) {
      for (std::string& line : lines) line = padded(line, display_width(groups), true);
    }
    const size_t width =
        display_width(lines[0]) + kGap.size() +
        std::max(display_width(cells[0]), starts_group(grid, column) ? display_width(group) : 0);
    if (column > grid.text_columns && width > kTerminalWidth) end_panel();
    if (!group.empty() && (groups.empty() || starts_group(grid, column))) {
      groups = padded(groups, display_width(lines[0]) + kGap.size(), true) + group;
    }
    for (size_t at = 0; at < lines.size(); ++at) {
      lines[at].append(column == 0 ? "" : kGap).append(cells[at]);
    }
    if (column < grid.text_columns) names = lines;
  }
  end_panel();
  return text;
}

std::string wrapped(std::string_view paragraph) {
  const std::string plain = printable(paragraph);
  std::string text;
  size_t used = 0;
  for (const std::string_view word : split_words(plain)) {
    if (used > 0 && used + 1 + display_width(word) > kTerminalWidth) {
      text += '\n';
      used = 0;
    }
    text.append(used > 0 ? " " : "").append(word);
    used += (used > 0 ? 1 : 0) + display_width(word);
  }
  return text + '\n';
}

// In print, a hyphen serves neither as a minus sign nor as the dash of a range.
std::string latex_number(std::string_view text) {
  std::string number;
  for (const char letter : escape_latex(text)) {
    const bool follows_digit = !number.empty() && number.back() >= '0' && number.back() <= '9';
    if (letter != '-') {
      number += letter;
    } else {
      number += follows_digit || text == "-" ? "--" : "$-$";
    }
  }
  return number;
}

// How a markup language writes a row. Each pattern takes one argument.
struct Markup {
  std::string (*escape)(std::string_view);
  std::string (*escape_number)(std::string_view);
  std::string_view best;
  std::string_view not_worse;
  std::string_view detail;
  std::string_view separator;
  std::string_view row;

  [[nodiscard]] std::string cell(const GridCell& cell) const {
    const auto write = cell.sort_key ? escape_number : escape;
    std::string text = write(cell.text);
    if (cell.mark != Mark::kNone) {
      text = fmt::format(fmt::runtime(cell.mark == Mark::kBest ? best : not_worse), text);
    }
    if (!cell.detail.empty()) text += fmt::format(fmt::runtime(detail), write(cell.detail));
    return text;
  }

  [[nodiscard]] std::string rows(const std::vector<GridRow>& rows) const {
    std::string text;
    for (const GridRow& cells : rows) {
      std::vector<std::string> texts;
      for (const GridCell& one : cells) texts.push_back(cell(one));
      text += fmt::format(fmt::runtime(row), fmt::join(texts, separator));
    }
    return text;
  }
};

constexpr Markup kMarkdown{escape_markdown, escape_markdown, "**{}**",  "{}†",
                           " {}",           " | ",           "| {} |\n"};
constexpr Markup kLatex{escape_latex,           latex_number, "\\textbf{{{}}}", "{}$^\\dagger$",
                        " {{\\scriptsize {}}}", " & ",        "{} \\\\\n"};
constexpr Markup kHtml{escape_xml, escape_xml, "<b>{}</b>", "{}†", " <small>{}</small>"};

// A float cannot break across pages.
std::vector<Grid> pages_of(const Grid& grid) {
  std::vector<Grid> pages;
  for (const GridRow& row : grid.rows) {
    if (pages.empty() || pages.back().rows.size() == kLatexRowsOnPage) {
      pages.push_back({.title = grid.title + (pages.empty() ? "" : " (continued)"),
                       .header = grid.header,
                       .groups = grid.groups,
                       .text_columns = grid.text_columns});
    }
    pages.back().rows.push_back(row);
  }
  if (!pages.empty()) pages.back().footer = grid.footer;
  return pages;
}

std::string latex_groups(const Grid& grid) {
  std::vector<std::string> spans;
  std::string rules;
  for (size_t first = 0, end = 0; first < grid.groups.size(); first = end) {
    for (end = first + 1; end < grid.groups.size() && !starts_group(grid, end);) ++end;
    spans.push_back(fmt::format("\\multicolumn{{{}}}{{c}}{{{}}}", end - first,
                                escape_latex(grid.groups[first])));
    if (!grid.groups[first].empty())
      rules += fmt::format("\\cmidrule(lr){{{}-{}}}", first + 1, end);
  }
  return spans.empty() ? "" : fmt::format("{} \\\\\n{}\n", fmt::join(spans, " & "), rules);
}

std::string latex_float(const Grid& grid, const Sheet& sheet, const std::string& label) {
  const std::string notes = fmt::format("{}", fmt::join(notes_of(sheet, "Bold:", "Dagger:"), " "));
  std::string text =
      fmt::format("\\begin{{table}}[htbp]\n\\centering\n\\caption{{{}}}\n",
                  escape_latex(sheet.has_notes_below ? grid.title : grid.title + ". " + notes));
  if (!label.empty()) text += fmt::format("\\label{{{}}}\n", label);
  text += fmt::format(
      "\\smallskip\n\\resizebox{{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}}{{!}}{{%\n"
      "\\begin{{tabular}}{{{}{}}}\n\\toprule\n{}{}\\midrule\n{}{}{}\\bottomrule\n\\end{{tabular}}}}"
      "\n",
      std::string(grid.text_columns, 'l'), std::string(grid.header.size() - grid.text_columns, 'r'),
      latex_groups(grid), kLatex.rows({header_of(grid)}), kLatex.rows(grid.rows),
      grid.footer.empty() ? "" : "\\midrule\n", kLatex.rows(grid.footer));
  if (sheet.has_notes_below && !notes.empty()) {
    text += fmt::format("\\par\\smallskip\n{{\\footnotesize {}\\par}}\n", escape_latex(notes));
  }
  return text + "\\end{table}\n";
}

std::string html_rows(const Grid& grid, const std::vector<GridRow>& rows, std::string_view tag) {
  std::string html;
  for (const GridRow& row : rows) {
    html += "<tr>";
    for (size_t column = 0; column < row.size(); ++column) {
      const GridCell& cell = row[column];
      html += fmt::format(
          "<{0}{1}{2}>{3}</{0}>", tag, column < grid.text_columns ? "" : " class=\"number\"",
          cell.sort_key ? fmt::format(" data-key=\"{}\"", *cell.sort_key) : "", kHtml.cell(cell));
    }
    html += "</tr>\n";
  }
  return html;
}

}  // namespace

void check_label(const std::string& label) {
  constexpr std::string_view kSigns = ":._/+-";
  const auto is_allowed = [&](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           kSigns.find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (std::ranges::all_of(label, is_allowed)) return;
  throw InputError("--label may hold only ASCII letters, digits and {}, got \"{}\"", kSigns, label);
}

std::string to_text(const Sheet& sheet) {
  std::string text;
  for (const Grid& grid : sheet.grids) {
    text += (grid.title.empty() ? "" : wrapped(grid.title) + '\n') + text_panels(grid);
  }
  for (const std::string& note : notes_of(sheet, "*", kDagger)) text += wrapped(note);
  if (text.ends_with("\n\n")) text.pop_back();
  return text;
}

std::string to_markdown(const Sheet& sheet) {
  std::string text;
  for (const Grid& grid : sheet.grids) {
    text += "### " + escape_markdown(grid.title) + "\n\n" + kMarkdown.rows({joined_header(grid)});
    for (size_t column = 0; column < grid.header.size(); ++column) {
      text += column < grid.text_columns ? "|:--" : "|--:";
    }
    text += "|\n" + kMarkdown.rows(grid.rows) + kMarkdown.rows(grid.footer) + '\n';
  }
  for (const std::string& note : notes_of(sheet)) text += escape_markdown(note) + '\n';
  return text;
}

std::string to_latex(const Sheet& sheet) {
  std::string text = "% Needs \\usepackage{booktabs,graphicx}\n";
  size_t floats = 0;
  for (const Grid& grid : sheet.grids) {
    for (const Grid& page : pages_of(grid)) {
      const bool is_numbered = floats > 0 && !sheet.label.empty();
      text += latex_float(
          page, sheet, is_numbered ? fmt::format("{}-{}", sheet.label, floats + 1) : sheet.label);
      if (++floats % kMostWaitingFloats == 0) text += "\\clearpage\n";
    }
  }
  return text;
}

std::string to_html(const Sheet& sheet) {
  std::string html;
  for (const Grid& grid : sheet.grids) {
    if (!grid.title.empty()) html += "<h3>" + escape_xml(grid.title) + "</h3>\n";
    html += fmt::format(
        "<div class=\"scroll\"><table>\n<thead>{}</thead>\n<tbody>\n{}</tbody>\n"
        "<tfoot>{}</tfoot>\n</table></div>\n",
        html_rows(grid, {header_of(grid)}, "th"), html_rows(grid, grid.rows, "td"),
        html_rows(grid, grid.footer, "td"));
  }
  for (const std::string& note : notes_of(sheet)) {
    html += "<p class=\"note\">" + escape_xml(note) + "</p>\n";
  }
  return html;
}

}  // namespace kvbench::results
