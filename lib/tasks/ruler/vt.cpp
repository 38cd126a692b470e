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
      const Prompt trial = puzzle(kExampleNameLength, kLowestValue, lines, seed_, seed_);
      return std::ssize(setting.tokenizer.encode(trial.text));
    });
  }

  int64_t least_filler(int64_t /*number*/) const override { return names_; }

  Prompt generate(int64_t /*number*/, int64_t filler, Random random) const override {
    const std::vector<int64_t> values = draw_distinct(random, 2, kValues);
    // The worked example has the same layout in every sample, but new names and a new value.
    const Prompt example =
        puzzle(kExampleNameLength, kLowestValue + values[0], example_lines_, random.next(), seed_);
    const uint64_t name_seed = random.next();
    Prompt made = puzzle(kNameLength, kLowestValue + values[1], filler, name_seed, random.next());
    made.text = example.text + " " + join(example.answers, " ") + "\n\n" + made.text;
    return made;
  }

 private:
  Prompt puzzle(int name_length, int64_t value, int64_t noise_lines, uint64_t name_seed,
                uint64_t layout_seed) const {
    Prompt made;
    Random name_draws(name_seed);
    std::set<std::string> taken{"VAR"};
    std::vector<std::string> statements;
    for (int64_t i = 0; i < names_; ++i) {
      const std::string name = draw_letters(name_draws, name_length, 'A', taken);
      const std::string previous = i == 0 ? "" : made.answers.back();
      statements.push_back(fill(recipe_.text(i == 0 ? "first_statement" : "hop_statement"),
                                fmt::arg("name", name), fmt::arg("value", value),
                                fmt::arg("previous", previous)));
      made.answers.push_back(name);
      made.evidence.emplace_back(trim(statements.back()));
    }
    std::vector<std::string> lines(noise_lines, recipe_.text("noise"));
    Random layout_draws(layout_seed);
    scatter(statements, lines, layout_draws);
    made.text = fill(recipe_.text("template") + recipe_.text("answer_prefix"),
                     fmt::arg("context", join(lines, "\n")), fmt::arg("query", value),
                     fmt::arg("num_v", names_));
    return made;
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
