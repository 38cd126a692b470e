#include "results/analysis/compare.h"

#include "support.h"

namespace kvbench::results {
namespace {

Records with_kl(Records records, double kl) {
  for (Record& record : records) record.metrics["kl"] = kl;
  return records;
}

Records pressed(std::string_view marks = "1110", double kl = 0.25) {
  return with_kl(cell("a", 0.5, marks), kl);
}

std::string failures(const Records& fresh, Gate gate = {.max_drop = 25, .max_kl_rise = 0.1}) {
  const Records none = cell("none", 0, "1111");
  const Comparison comparison = compare(study_of({none, pressed()}), study_of({none, fresh}), gate);
  REQUIRE(comparison.verdicts.size() == 2);
  CHECK(comparison.failed() == (comparison.verdicts[1].failures.empty() ? 0 : 1));
  return joined(comparison.verdicts[1].failures);
}

TEST_CASE("the gate passes a rerun, a gain and a loss of exactly the limit") {
  CHECK(failures(pressed()).empty());
  CHECK(failures(pressed("1111", 0.01)).empty());
  CHECK(failures(pressed("1100", 0.34)).empty());
}

TEST_CASE("the gate fails a drop, and a rise of kl that no score shows") {
  CHECK(failures(pressed("1000")) == "worse by 50, more than 25");
  CHECK(failures(pressed("1110", 0.5)) == "kl rose by 0.25, more than 0.1");
}

TEST_CASE("a fall of kl fails only where that is asked for") {
  CHECK(failures(pressed("1110", 0.05), {.max_kl_fall = 0.1}) == "kl fell by 0.2, more than 0.1");
  CHECK(failures(pressed("1110", 0.2), {.max_kl_fall = 0.1}).empty());
  CHECK(failures(pressed("1110", 0.9), {.max_kl_fall = 0.1}).empty());
}

TEST_CASE("nothing passes the gate by being absent") {
  CHECK(failures({}) == "the cell is missing");
  CHECK(failures(pressed("111")) == "1 sample missing");
  CHECK(failures(cell("a", 0.5, "1110")) == "kl is missing");
  Records records = pressed();
  records[0].metrics.clear();
  CHECK(failures(records) == "kl is missing");
  records[0].error = "NaN score";
  CHECK(failures(records) == "1 sample missing: NaN score, as in sample niah/0");
}

TEST_CASE("a press that stopped evicting fails, although it scores better") {
  CHECK(failures(changed(pressed("1111", 0), [](Record& one) { one.measured_ratio = 0; })) ==
        "the measured ratio fell from 0.50 to 0.00");
}

TEST_CASE("other prompts fail unless the comparison is unpaired, and another scorer always") {
  const Records other = changed(pressed(), [](Record& one) { one.prompt_hash = "other"; });
  CHECK(failures(other).starts_with("the runs differ in the prompt's tokens; --unpaired"));
  CHECK(failures(other, {.max_drop = 0, .unpaired = true}).empty());
  CHECK(failures(changed(pressed(), [](Record& one) { one.cell.metric = "qa_f1"; }),
                 {.unpaired = true}) == "the runs differ in the metric (string_match vs. qa_f1)");
}

TEST_CASE("without a limit, only a significant loss fails") {
  const Study base = study_of({cell("a", 0.5, right(36, 40))});
  for (const bool unpaired : {false, true}) {
    const Gate gate{.unpaired = unpaired};
    CHECK(compare(base, study_of({cell("a", 0.5, right(34, 40))}), gate).failed() == 0);
    CHECK(compare(base, study_of({cell("a", 0.5, right(20, 40))}), gate).failed() == 1);
  }
}

TEST_CASE("a perplexity fails by rising") {
  const auto perplexity = [](double value) {
    Record record = make_record("a", 0.5, 0, value);
    record.cell.metric = kPerplexityMetric;
    record.cell.higher_is_better = false;
    return study_of({{record}});
  };
  CHECK(compare(perplexity(10), perplexity(12), {.max_drop = 1}).failed() == 1);
  CHECK(compare(perplexity(12), perplexity(10), {.max_drop = 1}).failed() == 0);
}

TEST_CASE("a baseline that could fail nothing is refused") {
  const Study plain = study_of({cell("a", 0.5, "1")});
  CHECK(error_of([&] { compare(study_of({}), plain, {}); }) == "study: the baseline has no scores");
  CHECK(error_of([&] {
          compare(plain, plain, {.max_kl_rise = 1});
        }).starts_with("study: the baseline has no kl"));
}

}  // namespace
}  // namespace kvbench::results
