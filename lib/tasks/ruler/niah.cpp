#include <algorithm>
#include <cmath>
#include <utility>

#include "tasks/ruler/generator.h"

namespace kvbench::tasks::ruler {
namespace {

// The first `count` words of the prose, which repeats if need be. The last may be cut short.
std::vector<std::string> essay_sentences(int64_t count) {
  const std::vector<std::string_view>& words = essay_words();
  std::vector<std::string> sentences;
  bool is_open = false;
  for (int64_t i = 0; i < count; ++i) {
    const std::string_view word = words[i % words.size()];
    if (is_open) {
      sentences.back().append(" ").append(word);
    } else {
      sentences.emplace_back(word);
    }
    is_open = !ends_sentence(word);
  }
  return sentences;
}

std::string hide_in_essay(const std::vector<std::string>& needles, int64_t words, Random& random) {
  constexpr int64_t kDepths = 40;
  std::vector<int64_t> steps = draw_distinct(random, std::ssize(needles), kDepths);
  std::ranges::sort(steps);
  const std::vector<std::string> sentences = essay_sentences(words);
  std::vector<std::string> parts;
  auto start = sentences.begin();
  for (size_t i = 0; i < needles.size(); ++i) {
    const int64_t percent = std::llround(100.0 * steps[i] / (kDepths - 1));
    const auto end = sentences.begin() + std::ssize(sentences) * percent / 100;
    parts.push_back(join({std::exchange(start, end), end}, " "));
    parts.push_back(needles[i]);
  }
  parts.push_back(join({start, sentences.end()}, " "));
  return join(parts, " ");
}

// The percentage of the rest of the haystack that comes before the needle.
double depth_of(const std::string& needle, const std::string& haystack) {
  return std::round(100.0 * haystack.find(needle) / (haystack.size() - needle.size()));
}

class Niah : public Generator {
 public:
  explicit Niah(const Recipe& recipe)
      : recipe_(recipe),
        asked_keys_(recipe.count("num_needle_q")),
        keys_(std::max(recipe.count("num_needle_k"), asked_keys_)),
        values_per_key_(recipe.count("num_needle_v")) {}

  int64_t least_filler(int64_t /*number*/) const override {
    constexpr int64_t kFewestWords = 50;
    constexpr int64_t kFewestLines = 5;
    return recipe_.text("type_haystack") == "essay" ? kFewestWords : kFewestLines;
  }

  Prompt generate(int64_t /*number*/, int64_t filler, Random random) const override {
    Prompt made;
    std::set<std::string> taken;
    std::vector<std::string> asked;
    std::vector<std::string> needles;
    // Keys are independent and needles are shuffled, so asking for the first keys is a fair draw.
    for (int64_t k = 0; k < keys_; ++k) {
      const std::string key = draw_new("type_needle_k", random, taken);
      if (k < asked_keys_) asked.push_back(key);
      for (int64_t v = 0; v < values_per_key_; ++v) {
        const std::string value = draw_new("type_needle_v", random, taken);
        needles.push_back(needle(key, value));
        if (k >= asked_keys_) continue;
        made.answers.push_back(value);
        made.evidence.push_back(needles.back());
      }
    }
    random.shuffle(needles);
    const std::string haystack = hide(needles, filler, random, taken);
    made.text = prompt(haystack, asked);
    if (made.evidence.size() == 1) made.metrics["depth"] = depth_of(made.evidence[0], haystack);
    return made;
  }

 private:
  std::string draw_new(const char* kind, Random& random, std::set<std::string>& taken) const {
    while (true) {
      std::string text = draw_of_kind(random, recipe_.text(kind));
      if (taken.insert(text).second) return text;
    }
  }

  std::string needle(const std::string& key, const std::string& value) const {
    return fill(recipe_.text("needle"), fmt::arg("type_needle_v", recipe_.text("type_needle_v")),
                fmt::arg("key", key), fmt::arg("value", value));
  }

  std::string hide(const std::vector<std::string>& needles, int64_t filler, Random& random,
                   std::set<std::string>& taken) const {
    const std::string& kind = recipe_.text("type_haystack");
    if (kind == "essay") return hide_in_essay(needles, filler, random);
    std::vector<std::string> lines(filler, recipe_.text("noise"));
    if (kind == "needle") {
      for (std::string& line : lines) {
        const std::string key = draw_new("type_needle_k", random, taken);
        line = needle(key, draw_new("type_needle_v", random, taken));
      }
    }
    scatter(needles, lines, random);
    return join(lines, "\n");
  }

  std::string prompt(const std::string& haystack, const std::vector<std::string>& asked) const {
    std::string query = join({asked.begin(), asked.end() - 1}, recipe_.text("query_separator"));
    if (asked.size() > 1) query += recipe_.text("query_last_separator");
    query += asked.back();
    const bool is_singular = asked_keys_ * values_per_key_ == 1;
    std::string kind = recipe_.text("type_needle_v");
    if (is_singular) kind.pop_back();
    const std::string form = is_singular ? "_singular" : "";
    return fill(recipe_.text("template" + form) + recipe_.text("answer_prefix" + form),
                fmt::arg("type_needle_v", kind), fmt::arg("context", haystack),
                fmt::arg("query", query));
  }

  const Recipe& recipe_;
  int64_t asked_keys_;
  int64_t keys_;
  int64_t values_per_key_;
};

}  // namespace

std::unique_ptr<Generator> make_niah(const GeneratorSetting& setting) {
  return std::make_unique<Niah>(setting.recipe);
}

}  // namespace kvbench::tasks::ruler
