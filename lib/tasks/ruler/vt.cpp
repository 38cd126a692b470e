#include "base/utf8.h"
#include "tasks/ruler/generator.h"

namespace kvbench::tasks::ruler {
namespace {

constexpr int kExampleNameLength = 3;
constexpr int kNameLength = 5;
constexpr int64_t kExampleTokens = 500;
constexpr int64_t kLowestValue = 10'000;
constexpr int64_t kValues = 89'999;

// A value passes along one chain of variables, whose assignments lie among lines of noise.
class VariableTracking : public Generator {
 public:
  explicit VariableTracking(const GeneratorSetting& setting)
      : recipe_(setting.recipe), names_(recipe_.count("num_hops") + 1), seed_(setting.seed) {
    example_lines_ = fit_filler(names_, kExampleTokens, [&](int64_t lines) {
      const Draft trial = puzzle(kExampleNameLength, kLowestValue, lines, seed_, seed_);
      return std::ssize(setting.tokenizer.encode(trial.prompt));
    });
  }

  int64_t least_filler(int64_t /*number*/) const override { return names_; }

  Draft draft(int64_t /*number*/, int64_t filler, Random random) const override {
    const std::vector<int64_t> values = draw_distinct(random, 2, kValues);
    // All examples have one layout, and their own names and value.
    const Draft example =
        puzzle(kExampleNameLength, kLowestValue + values[0], example_lines_, random.next(), seed_);
    const uint64_t name_seed = random.next();
    Draft draft = puzzle(kNameLength, kLowestValue + values[1], filler, name_seed, random.next());
    draft.prompt = example.prompt + " " + join(example.answers, " ") + "\n\n" + draft.prompt;
    return draft;
  }

 private:
  Draft puzzle(int name_length, int64_t value, int64_t noise_lines, uint64_t name_seed,
               uint64_t layout_seed) const {
    Draft draft;
    Random name_draws(name_seed);
    std::set<std::string> taken{"VAR"};
    std::vector<std::string> statements;
    for (int64_t i = 0; i < names_; ++i) {
      const std::string name = draw_letters(name_draws, name_length, 'A', taken);
      const std::string previous = i == 0 ? "" : draft.answers.back();
      statements.push_back(fill(recipe_.text(i == 0 ? "first_statement" : "hop_statement"),
                                fmt::arg("name", name), fmt::arg("value", value),
                                fmt::arg("previous", previous)));
      draft.answers.push_back(name);
      draft.evidence.emplace_back(trim(statements.back()));
    }
    std::vector<std::string> lines(noise_lines, recipe_.text("noise"));
    Random layout_draws(layout_seed);
    scatter(statements, lines, layout_draws);
    draft.prompt = fill(recipe_.text("template") + recipe_.text("answer_prefix"),
                        fmt::arg("context", join(lines, "\n")), fmt::arg("query", value),
                        fmt::arg("num_v", names_));
    return draft;
  }

  const Recipe& recipe_;
  int64_t names_;
  uint64_t seed_;
  int64_t example_lines_ = 0;
};

}  // namespace

std::unique_ptr<Generator> make_vt(const GeneratorSetting& setting) {
  return std::make_unique<VariableTracking>(setting);
}

}  // namespace kvbench::tasks::ruler
