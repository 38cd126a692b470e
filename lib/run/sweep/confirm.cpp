#include "run/sweep/confirm.h"

#include <fcntl.h>

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/trace.h"
#include "base/utf8.h"
#include "results/record/record_reader.h"
#include "run/sweep/rescore.h"

namespace kvbench::run {
namespace {

// Without the prompt, an answer of kvbench 0.1 does not show whether it began in a thinking trace.
bool may_be_a_trace(const results::Record& line, bool thinks) {
  return trim(answer_in(line.prediction)).empty()
             ? line.finish_reason == "stop" || thinks
             : thinks && answer_in(line.prediction) == line.prediction;
}

bool keeps_its_scores(const results::CellResults& cell, const tasks::Task& scorer, bool thinks) {
  const results::Descriptor file(cell.record_file, O_RDONLY);
  return std::ranges::all_of(cell.scored, [&](const results::Observation& observation) {
    check_interrupt();
    const results::Record line = results::read_record_at(file, observation.line);
    if (line.description.empty() && may_be_a_trace(line, thinks)) return false;
    results::Record scored = line;
    score_again(scorer, scored);
    return scored.score == line.score && scored.cell.metric == line.cell.metric;
  });
}

}  // namespace

void confirm_scores(std::vector<results::Study>& studies) {
  std::map<std::string, int64_t> newest;  // by sample_set_key
  for (const results::Study& study : studies) {
    for (const results::CellResults& cell : study.cells) {
      int64_t& revision = newest[results::sample_set_key(cell.info)];
      revision = std::max(revision, cell.scorer_revision);
    }
  }
  for (results::Study& study : studies) {
    const auto thinking = study.settings.find("thinking");
    const bool thinks = thinking != study.settings.end() && thinking->second == "true";
    for (results::CellResults& cell : study.cells) {
      const int64_t wanted = newest[results::sample_set_key(cell.info)];
      if (cell.record_file.empty() || std::max<int64_t>(cell.scorer_revision, 1) >= wanted)
        continue;
      try {
        const std::unique_ptr<tasks::Task> scorer = scorer_of(cell.info);
        if (scorer->subtask_traits(cell.info.subtask).scorer_revision == wanted &&
            cell.info.metric != results::kPerplexityMetric &&
            keeps_its_scores(cell, *scorer, thinks)) {
          cell.scorer_revision = wanted;
        }
      } catch (const InputError& cause) {
        study.warnings.push_back(fmt::format("its scores could not be checked: {}", cause.what()));
      }
    }
  }
}

}  // namespace kvbench::run
