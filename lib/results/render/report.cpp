#include "results/render/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "results/analysis/display.h"
#include "results/analysis/flips.h"
#include "results/format/escape.h"
#include "results/render/figures.h"
#include "results/render/findings.h"
#include "results/render/recommendation_output.h"
#include "results/render/speed_table.h"
#include "results/render/table.h"

namespace kvbench::results {
namespace {

constexpr size_t kLargestTables = 900'000;  // bytes of one section
constexpr size_t kMostShownWarnings = 100;
constexpr size_t kMostFlipCells = 150;
constexpr size_t kFlipExamples = 4;
constexpr size_t kLongestId = 60;
constexpr size_t kLongestAnswer = 200;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>kvbench report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5dae2; }
h3 { font-size: 0.95rem; margin-bottom: 0.3rem; }
nav a { margin-right: 0.9rem; color: #1f5fa8; white-space: nowrap; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.7rem; text-align: left; vertical-align: top; }
th { border-bottom: 1.5px solid #1c2330; }
th button { all: unset; cursor: pointer; }
th button:focus-visible { outline: 2px solid #1f5fa8; }
th[aria-sort=ascending]::after { content: " \25B2"; }
th[aria-sort=descending]::after { content: " \25BC"; }
tbody tr:nth-child(even) { background: #f4f6f9; }
.number { text-align: right; white-space: nowrap; }
td small { display: inline-block; min-width: 5.4em; text-align: left; }
small, .note { color: #586274; }
.note { font-size: 0.85rem; margin: 0.3rem 0; }
.warnings { background: #fff6e0; border-left: 4px solid #d99a00; padding: 0.6rem 1rem 0.6rem 2rem; }
figure { margin: 0; }
figure svg { width: 100%; max-width: 56rem; height: auto; }
summary { cursor: pointer; }
details td:first-child { white-space: nowrap; }
details table { margin-bottom: 0.8rem; }
</style>
</head>
<body>
<h1>kvbench report</h1>
)";

// A click on a header sorts by it: numbers downwards first, and cells without one always last.
constexpr std::string_view kTail = R"(<script>
for (const header of document.querySelectorAll("th")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  header.append(button);
  header.addEventListener("click", () => {
    const isNumber = header.classList.contains("number");
    const before = header.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : isNumber;
    for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const key = (row) => {
      const cell = row.cells[header.cellIndex];
      return Number(isNumber ? cell.dataset.key : cell.textContent);
    };
    const text = (row) => row.cells[header.cellIndex].textContent;
    const body = header.closest("table").tBodies[0];
    body.append(...[...body.rows].sort((a, b) =>
      isNaN(key(a)) - isNaN(key(b)) ||
      (descending ? -1 : 1) * (key(a) - key(b) || text(a).localeCompare(text(b), "en", {numeric: true}))));
  });
}
</script>
</body>
</html>
)";

std::string note(std::string_view text) {
  return "<p class=\"note\">" + escape_xml(text) + "</p>\n";
}

// Halves the sheet until it fits: first its tables, then the rows of the last one.
std::string bounded_html(Sheet sheet) {
  if (sheet.grids.empty()) return "";
  std::string html = to_html(sheet);
  if (html.size() <= kLargestTables) return html;
  while (html.size() > kLargestTables && !sheet.grids.empty()) {
    std::vector<GridRow>& rows = sheet.grids.front().rows;
    if (sheet.grids.size() > 1 || rows.empty()) {
      sheet.grids.resize(sheet.grids.size() / 2);
    } else {
      rows.resize(rows.size() / 2);
    }
    html = to_html(sheet);
  }
  return html + note("Cut short to keep the page small. kvbench table prints all of it.");
}

std::string warnings_html(const Study& study) {
  std::string items = study.complete ? "" : "<li><b>Unfinished run.</b></li>\n";
  for (size_t at = 0; at < std::min(study.warnings.size(), kMostShownWarnings); ++at) {
    items += "<li>" + escape_xml(abbreviated(study.warnings[at], 1000)) + "</li>\n";
  }
  if (study.warnings.size() > kMostShownWarnings) items += "<li>There are more.</li>\n";
  return items.empty() ? "" : "<ul class=\"warnings\">\n" + items + "</ul>\n";
}

std::string examples_html(const Flips& flips) {
  Grid grid{.header = {"sample", "expected", "uncompressed", "compressed", "score"},
            .text_columns = 4};
  const auto quote = [](std::string_view text) {
    return GridCell{.text = abbreviated(text, kLongestAnswer)};
  };
  for (const auto& [baseline, pressed] : flips.examples) {
    grid.rows.push_back({{.text = abbreviated(pressed.sample_id, kLongestId) +
                                  (pressed.turn > 0 ? fmt::format(", turn {}", pressed.turn) : "")},
                         quote(listed(pressed.answers, pressed.answers.size())),
                         quote(baseline.prediction),
                         quote(pressed.prediction),
                         {.text = NumberStyle{}.number(pressed.score), .sort_key = pressed.score}});
  }
  if (grid.rows.empty()) return "";
  const std::string cell = abbreviated(flips.examples.front().pressed.cell.cell_id, kLongestAnswer);
  return to_html({.grids = {grid}, .notes = {"The cell's id is " + cell}});
}

std::string flips_html(const Study& study) {
  const std::vector<Flips> all = find_flips(study, kMostFlipCells + 1, kFlipExamples);
  if (all.empty()) return "";
  std::string html = note(
      "Samples with full marks uncompressed and fewer under a press. "
      "kvbench explain shows what was dropped of one.");
  Coords panel;
  size_t shown = 0;
  for (const Flips& flips : all) {
    if (html.size() > kLargestTables || ++shown > kMostFlipCells) {
      return html + note("Cut short to keep the page small.");
    }
    if (const Coords next = without(flips.coords, {kPress, kRatio}); next != panel) {
      panel = next;
      html += "<h3>" + escape_xml(coords_name(panel)) + "</h3>\n";
    }
    html += fmt::format("<details><summary>{}, {}: {} of {}</summary>\n{}</details>\n",
                        escape_xml(flips.coords[kPress]), escape_xml(flips.coords[kRatio]),
                        flips.flipped, flips.right, examples_html(flips));
  }
  return html;
}

std::string recommendations_html(const Study& study) {
  std::string html;
  for (const Recommendation& one : recommend_for_budgets(study)) {
    if (html.size() > kLargestTables) return html + note("Cut short to keep the page small.");
    html += to_html(recommendation_sheet(one));
  }
  return html;
}

struct Section {
  std::string title;
  std::string html;  // empty if the study has nothing to show there
};

std::vector<Section> figure_sections(const Study& study, const std::string& measure) {
  constexpr std::array<std::pair<const char*, const char*>, 6> kKinds{{
      {"ratio", "By ratio"},
      {"bytes", "By cache size"},
      {"read_bytes", "By bytes read"},
      {"turn", "By turn"},
      {"depth", "By needle depth"},
      {"kept", "Kept by layer and head"},
  }};
  std::vector<Figure> figures;
  std::vector<Section> sections;
  // Without a reader, a step reads what the cache holds.
  const bool has_reader = std::ranges::any_of(
      cache_sizes(study.cells), [](const auto& entry) { return entry.second.is_reader; });
  for (const auto& [kind, title] : kKinds) {
    if (std::string_view(kind) == "read_bytes" && !has_reader) continue;
    Figure figure = make_figure(study, kind, measure);
    if (figure.panels.empty()) continue;
    sections.push_back({.title = title});
    if (figure.is_flat) {
      sections.back().html = note("Each of these presses keeps the same share in every head.");
    } else {
      figures.push_back(std::move(figure));
    }
  }
  const std::vector<std::string> drawings = draw_figures(figures, "svg");
  auto drawing = drawings.begin();
  for (Section& section : sections) {
    if (!section.html.empty()) continue;
    section.html = "<figure>" + drawing->substr(drawing->find("<svg")) + "</figure>\n";
    ++drawing;
  }
  return sections;
}

std::vector<Section> sections_of(const Study& study, const ReportOptions& options) {
  const std::vector<Aggregate> aggregates = leaderboard(study, {});
  const auto table = [&](const char* columns) {
    return bounded_html(table_sheet(
        study, {.columns = columns, .metric = options.metric, .joins_benchmarks = false}));
  };
  std::vector<Section> sections{{"Warnings", warnings_html(study)},
                                {"Recommendations", recommendations_html(study)},
                                {"Leaderboard", table("stats")}};
  for (Section& section : figure_sections(study, options.metric)) {
    if (section.title == "By cache size") section.html += table("bytes");
    if (section.title == "By turn") section.html += table("turn");
    sections.push_back(std::move(section));
  }
  sections.insert(
      sections.end(),
      {{"By task", table("task")},
       {"Speed", bounded_html(speed_sheet(study, {.metric = options.metric}))},
       {"Largest compression",
        bounded_html({.grids = tolerance_grids(aggregates, options.max_loss),
                      .notes = {"A dash: no budget that the press met stays within that loss."}})},
       {"Against the controls",
        bounded_html({.grids = control_grids(study),
                      .notes = {"Paired differences at the same budget (Holm, 5%). A cell is left "
                                "out if it is over budget, or not of the control's size."}})},
       {"Seeing the question", bounded_html({.grids = question_grids(aggregates)})},
       {"Right to wrong", flips_html(study)}});
  std::erase_if(sections, [](const Section& section) { return section.html.empty(); });
  return sections;
}

}  // namespace

std::string render_report(const Study& study, const ReportOptions& options) {
  std::string links;
  std::string body;
  for (const auto& [title, html] : sections_of(study, options)) {
    std::string id = to_lower(title);
    std::ranges::replace(id, ' ', '-');
    links += fmt::format("<a href=\"#{}\">{}</a>\n", id, title);
    body += fmt::format("<section id=\"{}\">\n<h2>{}</h2>\n{}</section>\n", id, title, html);
  }
  return fmt::format("{}{}<nav>\n{}</nav>\n{}{}", kHead,
                     note(study.name + ". A click on a column's header sorts by it."), links, body,
                     kTail);
}

}  // namespace kvbench::results
