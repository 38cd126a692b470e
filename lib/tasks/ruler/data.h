#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// RULER's files in datasets/. Each is read on first use and then kept.
namespace kvbench::tasks::ruler {

// One subtask's entries in templates.json, with those of its family.
struct Recipe {
  std::string name;
  std::map<std::string, std::string> texts;
  std::map<std::string, double> numbers;
  std::vector<std::string> question_markers;

  [[nodiscard]] const std::string& text(const std::string& key) const { return texts.at(key); }
  [[nodiscard]] int64_t count(const std::string& key) const {
    return static_cast<int64_t>(numbers.at(key));
  }
};

// All 13 subtasks, in RULER's order.
const std::vector<Recipe>& recipes();
std::vector<std::string> subtask_names();
// The subtask must exist.
const Recipe& find_recipe(std::string_view subtask);

struct WordLists {
  std::vector<std::string> adjectives;
  std::vector<std::string> nouns;
  std::vector<std::string> all;  // adjectives, nouns and verbs, without repeats
};
const WordLists& word_lists();

// The words of all bundled prose, in order.
const std::vector<std::string_view>& essay_words();

struct Question {
  std::string text;
  std::vector<std::string> answers;
  std::vector<std::string> evidence;
  std::vector<int64_t> documents;  // the documents that come with the question
};

struct Document {
  std::string text;
  int64_t article;  // documents of one article are related
};

struct Corpus {
  std::vector<Document> documents;
  std::vector<Question> questions;
};

// `dataset` is squad or hotpotqa.
const Corpus& qa_corpus(std::string_view dataset);

// Whether a word ends in a full stop, a question mark or an exclamation mark, ignoring quotes.
bool ends_sentence(std::string_view word);

}  // namespace kvbench::tasks::ruler
