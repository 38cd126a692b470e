#pragma once

#include <doctest/doctest.h>

#include <charconv>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/json_input.h"
#include "base/utf8.h"
#include "support/scratch.h"
#include "tasks/task.h"

namespace kvbench::tasks {

// A token a word. A word that is a number is that token, and any other is 0.
class WordTokenizer : public text::Tokenizer {
 public:
  Tokens encode(std::string_view text) const override {
    Tokens tokens;
    for (const std::string_view word : split_words(text)) {
      std::from_chars(word.data(), word.data() + word.size(), tokens.emplace_back());
    }
    return tokens;
  }
  std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    for (const Token token : tokens) text += piece(token);
    return text;
  }
  std::string piece(Token token) const override { return std::to_string(token) + " "; }
  bool is_special(Token /*token*/) const override { return false; }
};

inline const WordTokenizer kWords;
inline const TaskSetting kSetting{.tokenizer = &kWords, .framing_tokens = 30, .seed = 42};

inline ConfiguredTask configure(std::string_view config, const std::filesystem::path& folder = {}) {
  return {parse_json(config, "config"), folder};
}

inline std::vector<Sample> all_samples(const ConfiguredTask& task,
                                       const TaskSetting& setting = kSetting) {
  const std::unique_ptr<Samples> samples = task->samples(setting);
  std::vector<Sample> all;
  for (int64_t index = 0; index < samples->size(); ++index) {
    all.push_back(samples->at(index));
    CHECK(samples->key(index) == all.back().key);
  }
  return all;
}

// A folder of tables, and the samples that a task makes of it.
struct Source : Scratch {
  ConfiguredTask task(const char* name, std::string_view keys = "",
                      const char* source = ".") const {
    return configure(fmt::format(R"({{"name": "{}", "source": "{}"{}}})", name, source, keys),
                     path());
  }
  std::vector<Sample> read(const char* name, std::string_view keys = "",
                           const char* source = ".") const {
    return all_samples(task(name, keys, source));
  }
  std::string refusal(const char* name, std::string_view keys = "",
                      const char* source = ".") const {
    return error_in([&] { read(name, keys, source); });
  }
};

}  // namespace kvbench::tasks
