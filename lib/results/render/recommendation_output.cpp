#include "results/render/recommendation_output.h"

#include <fmt/format.h>

#include <algorithm>

#include "results/analysis/display.h"
#include "results/folder/speed.h"
#include "results/record/json_fields.h"
#include "results/render/size_cells.h"

namespace kvbench::results {
namespace {

constexpr size_t kMostListedCells = 6;

std::vector<const Contender*> best_and_tied(const Recommendation& recommendation) {
  std::vector<const Contender*> all;
  if (recommendation.best) all.push_back(&*recommendation.best);
  for (const Contender& one : recommendation.tied) all.push_back(&one);
  return all;
}

// The longest context that bench has timed for any of them. Only times on it are shown, so that
// they can be compared.
const Speed* longest_timed(const std::vector<const Contender*>& contenders) {
  const Speed* longest = nullptr;
  for (const Contender* contender : contenders) {
    for (const CellResults* cell : contender->cells) {
      const Speed* speed = cell->speed.get();
      if (speed == nullptr || !speed->error.empty()) continue;
      if (longest == nullptr || speed->context_tokens > longest->context_tokens) longest = speed;
    }
  }
  return longest;
}

struct Latency {
  std::optional<double> first_token;
  std::optional<double> token;
};

Latency latency_of(const Contender& contender, const Speed* longest) {
  for (const CellResults* cell : contender.cells) {
    const Speed* speed = cell->speed.get();
    if (speed == nullptr || !speed->error.empty() ||
        sample_set_key(speed->cell) != sample_set_key(longest->cell))
      continue;
    double seconds = 0;
    for (const Seconds& phase :
         {speed->prefill, speed->scoring, speed->compaction, speed->question}) {
      seconds += median_of(phase).value_or(0);
    }
    return {.first_token = seconds, .token = median_of(speed->token)};
  }
  return {};
}

std::string goal_text(const Goal& goal) {
  if (goal.max_loss) return fmt::format("the smallest cell that loses at most {}", *goal.max_loss);
  return "the best cell within " +
         (goal.max_bytes->bytes > 0
              ? goal.max_bytes->text()
              : fmt::format("{:.6g}% of the full cache", 100 * goal.max_bytes->share));
}

std::string size_and_share(const Contender& contender) {
  return bytes_text(contender.bytes) +
         (contender.share ? " (" + share_text(*contender.share) + ')' : "");
}

// Whether some figures rest on fewer samples than others, since a cell stopped at a precision.
bool has_stopped(const Recommendation& recommendation) {
  const auto differs = [&](const Contender& one) {
    const int64_t samples = recommendation.best->score.samples;
    return one.score.samples != samples || (one.delta && one.delta->samples != samples);
  };
  return differs(*recommendation.best) || std::ranges::any_of(recommendation.tied, differs);
}

GridRow contender_row(const Contender& contender, const Recommendation& recommendation,
                      const Speed* longest) {
  const NumberStyle style{.scale = recommendation.scale};
  const std::optional<Difference>& delta = contender.delta;
  std::string standing = &contender == &*recommendation.best ? "best" : "tied";
  if (contender.is_surely_within_loss) standing += ", safe";
  GridRow row{{.text = contender.info().cell_id},
              {.text = standing},
              {.text = style.number(contender.score.mean), .sort_key = contender.score.mean},
              {.text = delta ? style.difference(delta->mean) : std::string(kNothing),
               .detail = delta ? style.interval(delta->ci95) : "",
               .sort_key = delta ? delta->mean : 0},
              {.text = bytes_text(contender.bytes),
               .detail = contender.share ? share_text(*contender.share) : "",
               .sort_key = contender.bytes}};
  if (has_stopped(recommendation)) {
    row[2].detail = fmt::format("n={}", contender.score.samples);
    if (delta) row[3].detail += fmt::format(" n={}", delta->samples);
  }
  const std::optional<int64_t> more = contender.more_samples;
  row.push_back(
      {.text = more > 0 ? std::to_string(*more) : std::string(kNothing), .sort_key = more});
  if (longest == nullptr) return row;
  const Latency latency = latency_of(contender, longest);
  for (const std::optional<double> seconds : {latency.first_token, latency.token}) {
    row.push_back(
        {.text = seconds ? seconds_text(*seconds) : std::string(kNothing), .sort_key = seconds});
  }
  return row;
}

std::string why_no_cell(const Recommendation& recommendation) {
  if (const std::optional<Contender>& smallest = recommendation.smallest) {
    return fmt::format("No cell fits. The smallest is {}, which holds up to {}.",
                       smallest->info().cell_id, size_and_share(*smallest));
  }
  return recommendation.goal.max_loss ? "No cell can be recommended, since a loss needs samples "
                                        "that none and the other cells have all answered."
                                      : "No cell can be recommended, since there is no sample that "
                                        "the cells have all answered.";
}

std::string verdict_text(const Recommendation& recommendation) {
  if (!recommendation.best) return why_no_cell(recommendation);
  const Contender& best = *recommendation.best;
  const bool is_uncompressed = best.info().press == kBaselinePress;
  const std::string id = best.info().cell_id + (is_uncompressed ? " (the uncompressed cache)" : "");
  const bool has_cap = recommendation.goal.max_bytes.has_value();
  if (recommendation.tied.empty()) {
    if (has_cap) {
      return recommendation.compared == 1
                 ? fmt::format("Recommended: {}, the only cell that fits.", id)
                 : fmt::format(
                       "Recommended: {}, which is clearly the best of the {} cells that fit.", id,
                       recommendation.compared);
    }
    return is_uncompressed
               ? fmt::format("Recommended: {}, since no smaller cell stays within that loss.", id)
               : fmt::format(
                     "Recommended: {}, which clearly stays within that loss, while no smaller cell "
                     "does.",
                     id);
  }
  std::string text = fmt::format("Recommended: {}, but the data cannot tell it apart from {}.", id,
                                 counted(std::ssize(recommendation.tied), "other cell"));
  if (!has_cap && !best.is_surely_within_loss) {
    text += " Its mean is within that loss, but its true loss may be larger.";
    const auto safe = std::ranges::find_if(recommendation.tied, &Contender::is_surely_within_loss);
    if (safe != recommendation.tied.end())
      text += fmt::format(" The smallest safe cell is {}.", safe->info().cell_id);
  }
  if (!recommendation.more_samples)
    return text + " It takes more contexts to estimate how many samples would part them.";
  return text + fmt::format(" About {} would part them, if they truly differ.",
                            counted(*recommendation.more_samples, "more sample"));
}

std::vector<std::string> caveats_of(const Recommendation& recommendation) {
  std::vector<std::string> notes;
  if (recommendation.is_unfinished) notes.emplace_back("Unfinished run: this may still change.");
  if (recommendation.goal.counts_answers) {
    notes.emplace_back(
        "Sizes include the questions and answers, and shares are of what none holds at the end.");
  } else if (const std::optional<ByteCap>& cap = recommendation.goal.max_bytes;
             cap && cap->bytes > 0 && recommendation.best &&
             recommendation.best->final_bytes > static_cast<double>(cap->bytes)) {
    notes.push_back(fmt::format(
        "The cap is on the context. With questions and answers, {} grows to {}; "
        "kvbench recommend --count-answers caps that size.",
        recommendation.best->info().cell_id, bytes_text(recommendation.best->final_bytes)));
  }
  if (recommendation.state_bytes > 0) {
    notes.push_back(
        fmt::format("Recurrent layers hold a further {} in every cell, which no size includes.",
                    bytes_text(recommendation.state_bytes)));
  }
  std::vector<std::string> left_out;
  left_out.reserve(recommendation.left_out.size());
  for (const auto& [id, reason] : recommendation.left_out)
    left_out.push_back(fmt::format("{} ({})", id, reason));
  if (!left_out.empty()) notes.push_back("Not judged: " + listed(left_out, kMostListedCells) + '.');
  return notes;
}

Json contender_json(const Contender& contender, const Speed* longest) {
  const auto interval = [](const std::optional<Interval>& bounds) {
    return bounds ? Json{bounds->low, bounds->high} : Json();
  };
  const std::optional<Difference>& delta = contender.delta;
  const Latency latency = latency_of(contender, longest);
  return {{"cell_id", contender.info().cell_id},
          {"score", contender.score.mean},
          {"ci95", interval(contender.score.ci95)},
          {"delta", delta ? Json(delta->mean) : Json()},
          {"delta_ci95", delta ? interval(delta->ci95) : Json()},
          {"bytes", static_cast<int64_t>(contender.bytes)},
          {"share", field_json(contender.share)},
          {"final_bytes", static_cast<int64_t>(contender.final_bytes)},
          {"safe", contender.is_surely_within_loss},
          {"more_samples", field_json(contender.more_samples)},
          {"first_token_seconds", field_json(latency.first_token)},
          {"token_seconds", field_json(latency.token)}};
}

}  // namespace

Sheet recommendation_sheet(const Recommendation& recommendation) {
  const std::string title =
      coords_name(recommendation.scope) + ": " + goal_text(recommendation.goal);
  Sheet sheet{.notes = caveats_of(recommendation)};
  if (recommendation.best) {
    const std::vector<const Contender*> contenders = best_and_tied(recommendation);
    const Speed* longest = longest_timed(contenders);
    Grid grid{.title = fmt::format("{}, on {}", title,
                                   counted(recommendation.best->score.samples, "sample")),
              .header = {"cell", "verdict", "score", "vs none", "largest cache", "more samples"},
              .text_columns = 2};
    for (const Contender* one : contenders)
      grid.rows.push_back(contender_row(*one, recommendation, longest));
    if (longest != nullptr) {
      grid.header.insert(grid.header.end(), {"first token", "token"});
      sheet.notes.push_back(fmt::format("Times are bench's medians on {} and {}.",
                                        counted(longest->context_tokens, "token"),
                                        longest->device));
    }
    sheet.grids.push_back(std::move(grid));
  } else {
    sheet.notes.insert(sheet.notes.begin(), title);
  }
  sheet.notes.push_back(verdict_text(recommendation));
  return sheet;
}

std::string recommendations_text(const std::vector<Recommendation>& recommendations) {
  std::string text;
  for (const Recommendation& one : recommendations) {
    text += (text.empty() ? "" : "\n") + to_text(recommendation_sheet(one));
  }
  return text;
}

std::string recommendation_json(const Recommendation& recommendation, const Study& study) {
  const std::vector<const Contender*> contenders = best_and_tied(recommendation);
  const Speed* longest = longest_timed(contenders);
  const std::optional<Contender>& best = recommendation.best;
  Json object{{"format_version", kResultsFormat},
              {"best", best ? Json(best->info().cell_id) : Json()},
              {"tied", Json::array()},
              {"more_samples", field_json(recommendation.more_samples)},
              {"verdict", verdict_text(recommendation)},
              {"samples", best ? best->score.samples : 0},
              {"complete", !recommendation.is_unfinished},
              {"counts_answers", recommendation.goal.counts_answers},
              {"state_bytes", static_cast<int64_t>(recommendation.state_bytes)},
              {"cells", Json::array()},
              {"left_out", Json::object()},
              {"warnings", study.warnings}};
  for (const Contender& one : recommendation.tied) object["tied"].push_back(one.info().cell_id);
  for (const Contender* one : contenders) object["cells"].push_back(contender_json(*one, longest));
  for (const auto& [id, reason] : recommendation.left_out) object["left_out"][id] = reason;
  return dump_json(object, 2) + '\n';
}

}  // namespace kvbench::results
