// The commands that show results folders.
#include <algorithm>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/io/files.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "command.h"
#include "results/analysis/ablation.h"
#include "results/analysis/cache_size.h"
#include "results/analysis/compare.h"
#include "results/analysis/display.h"
#include "results/folder/own_files.h"
#include "results/import/combine.h"
#include "results/render/compare_output.h"
#include "results/render/figures.h"
#include "results/render/layout.h"
#include "results/render/recommendation_output.h"
#include "results/render/report.h"
#include "results/render/table.h"
#include "run/sweep/rescore.h"
#include "run/tools/press_spelling.h"
#include "run/tools/stored_params.h"

namespace kvbench::cli {
namespace {

// A folder that holds several runs of kvpress is read as one study.
results::Study read_folder(const std::string& folder, bool all_cells) {
  std::vector<results::Study> studies =
      results::read_any_results(folder, run::peer_scorer(), all_cells);
  if (studies.size() == 1) return std::move(studies.front());
  results::Study all = results::combine(std::move(studies));
  all.name = folder;
  return all;
}

// A wrong Tab completion must not overwrite a run's results.
void check_output(const std::filesystem::path& path, const OutputKind& kind, bool force) {
  if (path.filename() == results::kPredictionsFile || path.filename() == results::kResultsFile) {
    throw InputError("{}: this name is kept for a run's results; choose another", path.string());
  }
  if (!force) check_replaceable(path, kind);
}

constexpr std::string_view kForceHelp = "Replaces a file that this command did not write.";

results::ByteCap cap_in(const std::string& option, const std::string& text) {
  return at_place(option, [&] { return results::parse_byte_cap(text); });
}

struct Sources {
  std::vector<std::string> folders;
  results::Subset only;
  std::vector<std::string> byte_budgets;
  bool all_cells = false;

  void declare(Options& options) {
    options.add("DIR", folders, "Results folders, ours or kvpress's.");
    options.require();
    options.add("--model", only.models,
                "Shows only this model. This option and the next eight may be repeated.");
    options.add("--task", only.tasks, "Shows only this task or subtask.");
    options.add("--length", only.lengths, at_least(1), "Shows only this context length.");
    options.add("--protocol", only.protocols, "Shows only this protocol.");
    options.add("--press", only.presses,
                "Shows only this press. A bare name matches any parameters, and a call or label "
                "matches exactly.");
    options.add("--ratio", only.ratios, kBelowOne, "Shows only this compression ratio.");
    options.add("--token-budget", only.token_budgets, at_least(1), "Shows only this token budget.");
    options.add("--byte-budget", byte_budgets,
                "Shows only this byte budget, such as 0.25 or 64MiB.");
    options.add("--turn", only.turns, at_least(0),
                "Counts only this turn of dialogues. The first is 0.");
    options.add("--all", all_cells, "Also shows the cells that only earlier configs asked for.");
  }

  [[nodiscard]] results::Study read(bool shows_params = false) const {
    results::Subset selection = only;
    for (const std::string& budget : byte_budgets) {
      selection.byte_budgets.push_back(cap_in("--byte-budget", budget).text());
    }
    std::vector<results::Study> studies;
    for (const std::string& folder : folders) {
      std::ranges::move(results::read_any_results(folder, run::peer_scorer(), all_cells),
                        std::back_inserter(studies));
    }
    run::confirm_scores(studies);
    results::Study study = results::combine(std::move(studies));
    if (const auto warning = results::repetition_warning(study.cells))
      study.warnings.push_back(*warning);
    selection.presses = run::spelled_as_in(study, only.presses);
    results::select(selection, study);
    if (const std::vector<std::string> unknown = run::add_missing_params(study);
        shows_params && !unknown.empty()) {
      study.warnings.push_back("these results do not give the parameters of " +
                               results::listed(unknown, 6) +
                               "; if kvbench made them, run their config again, which adds the "
                               "parameters and keeps the answers");
    }
    for (const std::string& warning : study.warnings) print_warning(warning);
    return study;
  }
};

constexpr std::string_view kMetricHelp =
    "score, pass@K, or a number of the record such as kl or cache_bytes.";

struct Table {
  Sources sources;
  results::TableOptions table;
  std::string rows;

  void declare(Options& options) {
    sources.declare(options);
    options.add("--format", table.format, Choices{"text", "markdown", "latex", "csv", "json"},
                "The form of the table.");
    options.add("--columns", table.columns,
                "What the columns are: ratio (or byte_budget), turn, task, category, benchmark, "
                "length, protocol, model, "
                "press or param:NAME; two of those joined by a comma; stats; or bytes, which lists "
                "the cells by size and marks the frontier.");
    options.add("--rows", rows,
                "What the rows are: any of the same names but stats and bytes, joined by commas.");
    options.add("--metric", table.metric, kMetricHelp);
    options.add("--size", table.size, Choices{"held", "read", "summed"},
                "The bytes by which cells are ranked: those in memory, those that a decoding step "
                "reads, or those in memory summed over an answer's steps.");
    options.add("--against", table.against, "The press that differences are taken from.");
    options.add("--max-loss", table.max_loss, at_least(0),
                "Adds each press's largest compression that loses no more than this.");
    options.add("--digits", table.digits, between(0, 9), "Digits after the point.");
    options.add("--no-intervals", table.no_intervals, "Leaves the intervals out.");
    options.add("--caption", table.caption, "Replaces the table's title. It is plain text.");
    options.add("--label", table.label, "The table's label in LaTeX, such as tab:main.");
  }

  int run() {
    if (table.caption && (table.format == "csv" || table.format == "json")) {
      throw InputError("--caption applies only to the formats text, markdown and latex");
    }
    if (!table.label.empty() && table.format != "latex")
      throw InputError("--label needs --format latex");
    results::check_label(table.label);
    table.rows = results::split_names(rows);
    results::layout_of({}, table);  // refuses a wrong name before a large folder is read
    const results::Study study =
        sources.read(contains(rows + table.columns, results::kParamPrefix));
    table.against = run::one_spelled_as_in(study, table.against);
    print_data(results::render_table(study, table));
    return kDone;
  }
};

struct Report {
  Sources sources;
  results::ReportOptions report;
  std::string output;
  bool force = false;

  void declare(Options& options) {
    sources.declare(options);
    options.add("--output", output, "The HTML file to write.");
    options.require();
    options.add("--metric", report.metric, kMetricHelp);
    options.add("--max-loss", report.max_loss, at_least(0),
                "The loss of score within which the largest compression is sought.");
    options.add("--force", force, kForceHelp);
  }

  [[nodiscard]] int run() const {
    check_output(output, results::report_kind(), force);
    results::Study study = sources.read();
    results::check_measure(study, report.metric);
    study.name = without_folders(study.name);
    for (std::string& warning : study.warnings) warning = without_folders(warning);
    write_atomically(output, results::render_report(study, report));
    return kDone;
  }
};

struct Plot {
  Sources sources;
  std::string output;
  std::string kind = "ratio";
  std::string metric = "score";
  std::optional<std::string> title;
  std::optional<std::string> x_label;
  std::optional<std::string> y_label;
  std::optional<double> width;
  std::optional<double> height;
  std::optional<std::string> intervals;
  bool force = false;

  void declare(Options& options) {
    sources.declare(options);
    options.add("--output", output, "The file to write: .svg, .pdf or .png.");
    options.require();
    options.add("--figure", kind,
                "The score against ratio, bytes, read_bytes, summed_cache_bytes, turn or "
                "param:NAME; or depth, for the score by needle "
                "depth; or kept, for the share kept by layer and head.");
    options.add("--metric", metric, kMetricHelp);
    options.add("--title", title, "Replaces the title, and may be empty.");
    options.add("--x-label", x_label, "Replaces the label of the x axis.");
    options.add("--y-label", y_label, "Replaces the label of the y axis.");
    constexpr Range kInches = between(1, 30);
    options.add("--width", width, kInches, "The figure's width in inches; by default 6.5.");
    options.add("--height", height, kInches,
                "Its height in inches; by default what the panels need.");
    options.add("--intervals", intervals, Choices{"bands", "bars", "none"},
                "How curves show their 95% intervals; by default as bands.");
    options.add("--force", force, kForceHelp);
  }

  [[nodiscard]] int run() const {
    const std::string ending = to_lower(std::filesystem::path(output).extension().string());
    if (ending != ".svg" && ending != ".pdf" && ending != ".png") {
      throw InputError("{}: the name must end in .svg, .pdf or .png", output);
    }
    if (!results::check_figure_kind(kind) && (metric != "score" || intervals)) {
      throw InputError("{} applies only to the figures that have curves, and not to depth or kept",
                       intervals ? "--intervals" : "--metric");
    }
    check_output(output, results::figure_kind(), force);
    const results::Study study = sources.read(kind.starts_with(results::kParamPrefix));
    results::check_measure(study, metric);
    results::Figure figure = results::make_figure(study, kind, metric);
    if (figure.panels.empty()) throw InputError("{}: no data for the figure {}", study.name, kind);
    if (!study.complete) figure.title += " (unfinished run)";
    figure.title = title.value_or(figure.title);
    figure.width = width;
    figure.height = height;
    figure.intervals = intervals.value_or(figure.intervals);
    for (results::Panel& panel : figure.panels) {
      panel.x_label = x_label.value_or(panel.x_label);
      panel.y_label = y_label.value_or(panel.y_label);
    }
    std::string drawn = results::draw_figures({figure}, ending.substr(1)).front();
    if (ending == ".svg") drawn += results::kSvgMark;
    write_atomically(output, drawn);
    return kDone;
  }
};

struct Recommend {
  Sources sources;
  results::Goal goal;
  std::optional<std::string> max_bytes;
  bool json = false;

  void declare(Options& options) {
    sources.declare(options);
    options.add("--max-bytes", max_bytes,
                "Seeks the best cell within this share of the full cache, such as 0.25, or within "
                "this size, such as 64MiB.");
    options.add("--max-loss", goal.max_loss, at_least(0),
                "Seeks the smallest cell that scores at most this many points worse than none.");
    options.add("--count-answers", goal.counts_answers,
                "Sizes include the questions and answers, and not only the context.");
    options.add("--json", json, "Prints the recommendation as JSON.");
  }

  int run() {
    if (max_bytes.has_value() == goal.max_loss.has_value()) {
      throw InputError("give one of --max-bytes and --max-loss");
    }
    if (max_bytes) goal.max_bytes = cap_in("--max-bytes", *max_bytes);
    const results::Study study = sources.read();
    const std::vector<results::Recommendation> all = results::recommend(study, goal);
    if (all.empty()) throw InputError("{}: there are no results yet", study.name);
    if (json && all.size() > 1) {
      throw InputError(
          "{}: --json gives one recommendation, but \"{}\" and \"{}\" cannot be averaged; choose "
          "with --protocol, --model or --task",
          study.name, results::coords_name(all[0].scope), results::coords_name(all[1].scope));
    }
    print_data(json ? results::recommendation_json(all.front(), study)
                    : results::recommendations_text(all));
    const auto has_best = [](const results::Recommendation& one) { return one.best.has_value(); };
    return std::ranges::all_of(all, has_best) ? kDone : kCheckFailed;
  }
};

struct Compare {
  std::string base;
  std::string fresh;
  results::Gate gate;
  std::string format = "text";
  std::optional<std::string> junit;
  std::optional<std::string> summary;
  bool force = false;

  void declare(Options& options) {
    options.add("BASE", base, "The baseline run, which may be kvbench's or kvpress's.");
    options.require();
    options.add("NEW", fresh, "The run to check against it.");
    options.require();
    options.add("--max-drop", gate.max_drop, at_least(0),
                "The points that a cell may lose. Without it, a significant loss fails.");
    options.add("--max-kl-rise", gate.max_kl_rise, at_least(0), "How far a cell's kl may rise.");
    options.add("--max-kl-fall", gate.max_kl_fall, at_least(0),
                "How far a cell's kl may fall. Use it for a change that should alter nothing.");
    options.add("--unpaired", gate.unpaired, "Compares means although the prompts differ.");
    options.add("--format", format, Choices{"text", "markdown"}, "The form of what is printed.");
    options.add("--junit", junit, "Writes a JUnit file with a test for each cell.");
    options.add("--summary", summary, "Writes the Markdown form to a file.");
    options.add("--force", force, kForceHelp);
  }

  [[nodiscard]] int run() const {
    if (junit && junit == summary) {
      throw InputError("{}: --junit and --summary each need a file of their own", *junit);
    }
    if (junit) check_output(*junit, results::junit_kind(), force);
    if (summary) check_output(*summary, results::markdown_comparison_kind(), force);
    std::vector<results::Study> both;
    for (const std::string& folder : {base, fresh})
      both.push_back(read_folder(folder, /*all_cells=*/false));
    run::confirm_scores(both);
    for (const results::Study& study : both) {
      for (const std::string& warning : study.warnings) print_warning(study.name + ": " + warning);
    }
    const results::Comparison comparison = results::compare(both[0], both[1], gate);
    if (junit) write_atomically(*junit, results::comparison_junit(comparison));
    if (summary) write_atomically(*summary, results::comparison_markdown(comparison));
    print_data(format == "text" ? results::comparison_text(comparison)
                                : results::comparison_markdown(comparison));
    return comparison.failed() > 0 ? kCheckFailed : kDone;
  }
};

const RegisterCommand<Table> kTable{
    "table", "Prints results as a table.",
    "kvbench table results/ruler --columns task --ratio 0.5 --format latex"};
const RegisterCommand<Report> kReport{"report", "Writes results as one HTML page.",
                                      "kvbench report results/ruler --output ruler.html"};
const RegisterCommand<Plot> kPlot{"plot", "Draws one figure for print.",
                                  "kvbench plot results/ruler --figure bytes --output ruler.pdf"};
const RegisterCommand<Recommend> kRecommend{
    "recommend", "Says which cell to deploy, under a cap on bytes or on the loss.",
    "kvbench recommend results/chat --max-bytes 0.25"};
const RegisterCommand<Compare> kCompare{
    "compare", "Compares two runs cell by cell, and fails on a regression.",
    "kvbench compare results/before results/after --max-drop 5 --junit gate.xml"};

}  // namespace
}  // namespace kvbench::cli
