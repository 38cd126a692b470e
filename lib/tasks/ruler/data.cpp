#include "tasks/ruler/data.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/io/files.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/utf8.h"
#include "tasks/synthetic/prose.h"

namespace kvbench::tasks::ruler {
namespace {

std::filesystem::path data_path(const char* name) { return project_home() / "datasets" / name; }

void add_entries(Recipe& recipe, const Json& entries) {
  for (const auto& [key, value] : entries.items()) {
    if (value.is_string()) recipe.texts[key] = value;
    if (value.is_number()) recipe.numbers[key] = value;
  }
}

std::vector<Recipe> read_recipes() {
  const Json file = read_json(data_path("ruler/templates.json"));
  std::vector<Recipe> all;
  for (const auto& [name, task] : file.at("tasks").items()) {
    const Json& family = file.at("families").at(task.at("family").get<std::string>());
    Recipe recipe{.name = name, .question_markers = family.at("question_markers")};
    recipe.texts["noise"] = file.at("noise");
    add_entries(recipe, family);
    add_entries(recipe, task);
    all.push_back(std::move(recipe));
  }
  return all;
}

std::vector<std::string> read_words(const char* name) {
  std::vector<std::string> words;
  LineReader reader(data_path(name));
  for (std::string line; reader.next(line);) words.emplace_back(trim(line));
  return words;
}

WordLists read_word_lists() {
  WordLists lists{read_words("words/adjectivelist.txt"), read_words("words/nounlist.txt")};
  std::set<std::string> all(lists.adjectives.begin(), lists.adjectives.end());
  all.insert(lists.nouns.begin(), lists.nouns.end());
  for (std::string& verb : read_words("words/verblist.txt")) all.insert(std::move(verb));
  lists.all.assign(all.begin(), all.end());
  return lists;
}

std::string read_all_prose() {
  std::string text;
  for (const char* name : kProseNames) text += read_text(prose_path(name)) + "\n";
  return text;
}

// The sentence in which an answer starts. SQuAD gives that place in code points.
std::string sentence_at(std::string_view text, int64_t code_points) {
  std::string_view rest = text;
  for (; code_points > 0 && !rest.empty(); --code_points) pop_code_point(rest);
  const char* start = text.data();
  for (const std::string_view word : split_words(text)) {
    if (!ends_sentence(word)) continue;
    const char* end = word.data() + word.size();
    if (end > rest.data()) return std::string(trim({start, end}));
    start = end;
  }
  return std::string(trim(text.substr(start - text.data())));
}

class CorpusBuilder {
 public:
  // Returns the document's index. A text that was added before is not added again.
  int64_t add(const std::string& text, int64_t article) {
    const auto [entry, is_new] = indices_.emplace(text, std::ssize(corpus.documents));
    if (is_new) corpus.documents.push_back({text, article});
    return entry->second;
  }

  Corpus corpus;

 private:
  std::map<std::string, int64_t> indices_;
};

Question squad_question(const Json& entry, std::string_view paragraph, int64_t document) {
  Question question{.text = entry.at("question"), .documents = {document}};
  for (const Json& answer : entry.at("answers")) question.answers.push_back(answer.at("text"));
  question.evidence.push_back(sentence_at(paragraph, entry.at("answers").at(0).at("answer_start")));
  return question;
}

Corpus read_squad() {
  const Json file = read_json(data_path("qa/squad_dev_v2_subset.json"));
  CorpusBuilder builder;
  int64_t article_number = 0;
  for (const Json& article : file.at("data")) {
    for (const Json& paragraph : article.at("paragraphs")) {
      const std::string text = paragraph.at("context");
      const int64_t document = builder.add(text, article_number);
      for (const Json& entry : paragraph.at("qas")) {
        if (entry.at("is_impossible").get<bool>()) continue;
        builder.corpus.questions.push_back(squad_question(entry, text, document));
      }
    }
    ++article_number;
  }
  return std::move(builder.corpus);
}

Corpus read_hotpot() {
  CorpusBuilder builder;
  for (const Json& entry : read_json(data_path("qa/hotpot_dev_distractor_subset.json"))) {
    Question question{.text = entry.at("question")};
    question.answers.push_back(entry.at("answer"));
    for (const Json& page : entry.at("context")) {
      const std::string title = page.at(0);
      const std::vector<std::string> sentences = page.at(1);
      std::string text = title + "\n";
      for (const std::string& sentence : sentences) text += sentence;
      // Each page is an article of its own.
      question.documents.push_back(builder.add(text, std::ssize(builder.corpus.documents)));
      for (const Json& fact : entry.at("supporting_facts")) {
        if (fact.at(0).get<std::string>() != title) continue;
        question.evidence.emplace_back(trim(sentences.at(fact.at(1))));
      }
    }
    builder.corpus.questions.push_back(std::move(question));
  }
  return std::move(builder.corpus);
}

}  // namespace

const std::vector<Recipe>& recipes() {
  static const std::vector<Recipe> all = read_recipes();
  return all;
}

std::vector<std::string> subtask_names() {
  std::vector<std::string> names;
  for (const Recipe& recipe : recipes()) names.push_back(recipe.name);
  return names;
}

const Recipe& find_recipe(std::string_view subtask) {
  return *std::ranges::find(recipes(), subtask, &Recipe::name);
}

const WordLists& word_lists() {
  static const WordLists lists = read_word_lists();
  return lists;
}

const std::vector<std::string_view>& essay_words() {
  static const std::string text = read_all_prose();
  static const std::vector<std::string_view> words = split_words(text);
  return words;
}

const Corpus& qa_corpus(std::string_view dataset) {
  if (dataset == "squad") {
    static const Corpus squad = read_squad();
    return squad;
  }
  static const Corpus hotpot = read_hotpot();
  return hotpot;
}

bool ends_sentence(std::string_view word) {
  const size_t last = word.find_last_not_of("\"'");
  return last != std::string_view::npos &&
         (word[last] == '.' || word[last] == '?' || word[last] == '!');
}

}  // namespace kvbench::tasks::ruler
