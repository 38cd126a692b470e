// The full cache is 1 MiB, of 1,024 tokens.
#include "results/analysis/recommendation.h"

#include <algorithm>

#include "base/json.h"
#include "base/random.h"
#include "results/folder/speed.h"
#include "results/render/recommendation_output.h"
#include "support.h"

namespace kvbench::results {
namespace {

Json advice(const Study& study, const Goal& goal) {
  const std::vector<Recommendation> all = recommend(study, goal);
  REQUIRE(all.size() == 1);
  return Json::parse(recommendation_json(all.front(), study));
}

Goal cap(const std::string& text) { return {.max_bytes = parse_byte_cap(text)}; }

std::string choice(const Study& study, const Goal& goal) {
  const Json given = advice(study, goal);
  return given["best"].dump() + ' ' + given["tied"].dump();
}

TEST_CASE("a cap is a share or a size") {
  CHECK(parse_byte_cap("0.25") == ByteCap{.share = 0.25});
  CHECK(parse_byte_cap("25 %") == ByteCap{.share = 0.25});
  CHECK(parse_byte_cap("0.5 gib").text() == "512MiB");
  for (const char* text : {"", "0", "-1", "4096", "nan", "1e400MiB", "0.25x"}) {
    CHECK_THROWS_AS(parse_byte_cap(text), InputError);
  }
}

TEST_CASE("the best cell under a cap is among those that fit it on every sample") {
  Records spiky = cell("spiky", 0.8, right(100, 100));
  spiky[7].cache_bytes = kMiB / 3;
  const Study study =
      study_of({cell("none", 0, right(100, 100)), cell("a", 0.5, right(99, 100)),
                cell("a", 0.75, right(80, 100)), cell("b", 0.75, right(78, 100)),
                cell("c", 0.875, right(20, 100)), spiky, cell("no_context", 0.99, right(90, 100))});
  CHECK(choice(study, cap("0.25")) == R"("a@0.75" ["b@0.75"])");
  CHECK(choice(study, cap("256KiB")) == R"("a@0.75" ["b@0.75"])");
  CHECK(choice(study, cap("255KiB")) == R"("c@0.875" [])");
  CHECK(advice(study, cap("255KiB"))["more_samples"] == 0);
  // Of two equal means, the smaller cache wins.
  CHECK(choice(study, cap("1")) == R"("spiky@0.8" ["none@0","a@0.5"])");
  CHECK(advice(study, cap("0.1"))["verdict"] ==
        "No cell fits. The smallest is c@0.875, which holds up to 128 KiB (12%).");
}

TEST_CASE("more samples follow the textbook's formula for paired differences") {
  // 30 of 100 answers favour a and 20 favour b: the mean is 10 and the variance 4949.5. With z
  // = 1.96, (1.96 + 0.8416)^2 * 4949.5 / 10^2 + z^2 / 2 = 390.4 samples, which is 291 more.
  const Study study = study_of({cell("a", 0.5, right(30, 100)),
                                cell("b", 0.5, std::string(80, '0') + std::string(20, '1'))});
  const Json given = advice(study, cap("0.5"));
  CHECK(given["more_samples"] == 300);
  CHECK(given["verdict"].get<std::string>().starts_with(
      "Recommended: a@0.5, but the data cannot tell"));
  // Equal cells count as one point apart, which takes z^2 * 100 = 385 samples to show.
  CHECK(advice(study_of({cell("a", 0.5, "10101"), cell("b", 0.5, "10101")}),
               cap("0.5"))["more_samples"] == 380);
}

TEST_CASE("within a loss, the smallest cell is best, and those up to a safe one are tied") {
  const auto study_on = [](size_t all) {
    const auto losing = [&](size_t points) { return right(all - (all * points / 100), all); };
    return study_of({cell("none", 0, losing(0)), cell("a", 0.25, losing(0)),
                     cell("a", 0.5, losing(0)), cell("a", 0.75, losing(12)),
                     cell("a", 0.875, losing(70))});
  };
  CHECK(choice(study_on(100), {.max_loss = 15}) == R"("a@0.75" ["a@0.5"])");
  CHECK(choice(study_on(100), {.max_loss = 10}) == R"("a@0.5" ["a@0.75"])");
  CHECK(choice(study_on(100), {.max_loss = 30}) == R"("a@0.75" [])");
  CHECK(choice(study_on(1000), {.max_loss = 15}) == R"("a@0.75" [])");
  CHECK(choice(study_on(100), {.max_loss = 0}) == R"("a@0.5" ["a@0.25","none@0"])");
  CHECK(advice(study_of({cell("a", 0.5, "1")}), {.max_loss = 5})["best"].is_null());
}

TEST_CASE("a lower perplexity is better, and its loss is in its own unit") {
  const auto perplexity = [](const std::string& press, double ratio, double factor) {
    Records records = cell(press, ratio, right(0, 12));
    for (size_t at = 0; at < records.size(); ++at) {
      records[at].cell.metric = kPerplexityMetric;
      records[at].cell.higher_is_better = false;
      records[at].score = factor * (at % 2 == 0 ? 5 : 20);  // whose geometric mean is 10
    }
    return records;
  };
  const Study study =
      study_of({perplexity("none", 0, 1), perplexity("a", 0.5, 1.1), perplexity("a", 0.75, 1.5)});
  CHECK(choice(study, cap("0.5")) == R"("a@0.5" [])");
  CHECK(choice(study, {.max_loss = 4.9}) == R"("a@0.5" [])");
  CHECK(choice(study, {.max_loss = 5.1}) == R"("a@0.75" [])");
}

TEST_CASE("a reader frees nothing, and a press that evicts while decoding counts at its largest") {
  const Records reader = changed(cell("quest", 0.875, right(50, 50)), [](Record& line) {
    line.measured_ratio = 0;
    line.cache_bytes = line.final_cache_bytes = kMiB;
    line.read_bytes = kMiB / 8;
  });
  const Records growing = changed(cell("h2o", 0.875, right(40, 50)), [](Record& line) {
    line.metrics["peak_head_entries"] = 600;
    line.final_cache_bytes = kMiB / 2;
  });
  const Study study =
      study_of({cell("none", 0, right(50, 50)), reader, growing, cell("a", 0.75, right(5, 50))});
  CHECK(choice(study, cap("0.25")) == R"("a@0.75" [])");
  CHECK(choice(study, cap("0.5")) == R"("h2o@0.875" [])");
  CHECK(advice(study, {.max_loss = 1})["best"] == "none@0");
}

TEST_CASE("answers count if they are longer than the context, or if that is asked for") {
  const auto study_with = [](int64_t tokens) {
    std::vector<Records> cells{cell("none", 0, "11"), cell("a", 0.75, "11")};
    for (Records& records : cells) {
      for (Record& line : records) {
        line.new_tokens = tokens;
        line.final_cache_bytes += tokens * 1024;
      }
    }
    return study_of(cells);
  };
  Goal goal = cap("300KiB");
  CHECK(advice(study_with(100), goal)["best"] == "a@0.75");
  CHECK(joined(recommendation_sheet(recommend(study_with(100), goal).at(0)).notes)
            .find("grows to 356 KiB") != std::string::npos);
  CHECK(advice(study_with(2048), goal)["best"].is_null());
  CHECK(advice(study_with(2048), cap("0.75"))["best"] == "a@0.75");  // 2.25 of 3 MiB
  goal.counts_answers = true;
  CHECK(advice(study_with(100), goal)["best"].is_null());
}

TEST_CASE("cells are judged on the samples that all have, and one that failed is not judged") {
  Records failing = cell("failing", 0.5, "11111111");
  failing[7].error = "out of memory";
  // On all its samples, whole scores 50 and behind 75. On the first four, whole leads.
  const Study study = study_of({cell("whole", 0.5, "11110000"), cell("behind", 0.5, "1110"),
                                cell("begun", 0.5, "1"), failing});
  const Json given = advice(study, cap("0.5"));
  CHECK(choice(study, cap("0.5")) == R"("whole@0.5" ["behind@0.5"])");
  CHECK(given["samples"] == 4);
  CHECK(given["left_out"].dump() ==
        R"({"begun@0.5":"it has only 1 of 8 answers","failing@0.5":"1 answer failed"})");
}

TEST_CASE("benchmarks weigh alike, and protocols are never averaged") {
  const auto other_task = [](Record& line) { line.cell.task = "needle"; };
  const Study study =
      study_of({cell("a", 0.5, "11", "one"), cell("a", 0.5, "11", "two"),
                changed(cell("a", 0.5, "00"), other_task), cell("b", 0.5, "00", "one"),
                cell("b", 0.5, "10", "two"), changed(cell("b", 0.5, "11"), other_task)});
  CHECK(advice(study, cap("0.5"))["cells"][0]["score"] == 62.5);
  const Records visible =
      changed(cell("a", 0.5, "1"), [](Record& line) { line.cell.protocol = "question_visible"; });
  CHECK(recommend(study_of({cell("a", 0.5, "1"), visible}), cap("0.5")).size() == 2);
}

TEST_CASE("a recommendation shows the speeds that bench has measured") {
  Study study = study_of({cell("a", 0.5, "1"), cell("b", 0.5, "0")});
  Speed speed;
  speed.cell = study.cells[0].info;
  speed.prefill = {1, 2, 9};
  speed.scoring = {0.5};
  speed.token = {0.25};
  study.cells[0].speed = std::make_shared<const Speed>(speed);
  const Json cells = advice(study, cap("0.5"))["cells"];
  CHECK(cells[0]["first_token_seconds"] == 2.5);
  CHECK(cells[0]["token_seconds"] == 0.25);
  CHECK(cells[1]["token_seconds"].is_null());
}

struct SimulatedStudy {
  int64_t cells;
  int64_t dialogues;
  int64_t turns;
  double top;   // the true score of none, as a share
  double step;  // by which each next cell is worse and smaller
};

Study blank_study(const SimulatedStudy& design) {
  std::vector<Records> cells(design.cells + 1);
  for (int64_t index = 0; index <= design.cells; ++index) {
    for (int64_t at = 0; at < design.dialogues * design.turns; ++at) {
      const std::string press = index == 0 ? "none" : fmt::format("p{:02}", index);
      cells[index].push_back(
          make_record(press, 0.02 * static_cast<double>(index), at / design.turns, 0));
      cells[index].back().turn = at % design.turns;
    }
  }
  return study_of(cells);
}

// A turn is right if a uniform number is below the cell's true score. That number is the
// dialogue's, which all cells share, or one that the cell has for the whole dialogue, or the turn's
// own.
void draw_scores(const SimulatedStudy& design, Random& random, Study& study) {
  std::vector<double> shared(design.dialogues);
  for (double& number : shared) number = random.uniform();
  double truth = design.top;
  for (CellResults& simulated : study.cells) {
    double* score = simulated.columns.at("score").data();
    for (const double of_dialogue : shared) {
      const double of_cell = random.uniform() < 0.3 ? of_dialogue : random.uniform();
      for (int64_t turn = 0; turn < design.turns; ++turn) {
        *score++ = (random.uniform() < 0.8 ? of_cell : random.uniform()) < truth ? 100 : 0;
      }
    }
    truth -= design.step;
  }
}

TEST_CASE("the truly best cell is best or tied in at least 95% of simulated studies") {
  constexpr int kTrials = 400;
  for (const SimulatedStudy& design :
       {SimulatedStudy{2, 200, 1, 0.5, 0.001}, SimulatedStudy{40, 30, 1, 0.6, 0.001},
        SimulatedStudy{8, 5, 1, 0.9, 0.02}, SimulatedStudy{6, 30, 5, 0.6, 0.005},
        SimulatedStudy{12, 60, 3, 0.95, 0.07}}) {
    Study study = blank_study(design);
    const int64_t middle = design.cells / 2;
    // All but none fit the cap, and the loss allows just the first half.
    const std::vector<std::pair<Goal, int64_t>> goals{
        {cap("0.98"), 1},
        {{.max_loss = 100 * design.step * (static_cast<double>(middle) + 0.01)}, middle}};
    for (const auto& [goal, truly_best] : goals) {
      Random random(19);
      int covered = 0;
      double named = 0;
      for (int trial = 0; trial < kTrials; ++trial) {
        draw_scores(design, random, study);
        const Recommendation given = recommend(study, goal).at(0);
        const CellResults* wanted = &study.cells[truly_best];
        const auto is_wanted = [&](const Contender& one) { return one.cells.front() == wanted; };
        covered += is_wanted(*given.best) || std::ranges::any_of(given.tied, is_wanted) ? 1 : 0;
        named += static_cast<double>(1 + given.tied.size()) / kTrials;
      }
      MESSAGE(fmt::format("{}: {} cells, {} samples of {} turns: {}%, naming {:.1f} cells",
                          goal.max_loss ? "loss" : "cap", design.cells, design.dialogues,
                          design.turns, 100.0 * covered / kTrials, named));
      CHECK(covered >= kTrials * 95 / 100);
      if (design.step > 0.05)
        CHECK(named < static_cast<double>(design.cells) * (goal.max_loss ? 0.7 : 0.4));
    }
  }
}

}  // namespace
}  // namespace kvbench::results
