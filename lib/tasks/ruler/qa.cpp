#include <algorithm>

#include "tasks/ruler/generator.h"

namespace kvbench::tasks::ruler {
namespace {

class QuestionAnswering : public Generator {
 public:
  explicit QuestionAnswering(const Recipe& recipe)
      : recipe_(recipe), corpus_(qa_corpus(recipe.text("dataset"))) {}

  int64_t least_filler(int64_t number) const override {
    return std::ssize(corpus_.questions[number].documents);
  }

  Prompt generate(int64_t number, int64_t filler, Random random) const override {
    const Question& question = corpus_.questions[number];
    const std::vector<int64_t> order = documents_by_relevance(question, random);
    std::vector<std::string> documents(filler);
    for (int64_t i = 0; i < filler; ++i) {
      documents[i] = corpus_.documents[order[i % order.size()]].text;
    }
    random.shuffle(documents);
    for (int64_t i = 0; i < filler; ++i) {
      documents[i] =
          fill(recipe_.text("document"), fmt::arg("i", i + 1), fmt::arg("document", documents[i]));
    }
    return {.text = fill(recipe_.text("template") + recipe_.text("answer_prefix"),
                         fmt::arg("context", join(documents, recipe_.text("document_separator"))),
                         fmt::arg("query", question.text)),
            .answers = question.answers,
            .evidence = question.evidence};
  }

 private:
  // First come the question's own documents, then the rest of their article, then all others. The
  // last two groups are shuffled.
  std::vector<int64_t> documents_by_relevance(const Question& question, Random& random) const {
    const int64_t article = corpus_.documents[question.documents.front()].article;
    std::vector<int64_t> related;
    std::vector<int64_t> others;
    for (int64_t i = 0; i < std::ssize(corpus_.documents); ++i) {
      if (std::ranges::count(question.documents, i) > 0) continue;
      (corpus_.documents[i].article == article ? related : others).push_back(i);
    }
    std::vector<int64_t> order = question.documents;
    for (std::vector<int64_t>* group : {&related, &others}) {
      random.shuffle(*group);
      order.insert(order.end(), group->begin(), group->end());
    }
    return order;
  }

  const Recipe& recipe_;
  const Corpus& corpus_;
};

}  // namespace

std::unique_ptr<Generator> make_qa(const GeneratorSetting& setting) {
  return std::make_unique<QuestionAnswering>(setting.recipe);
}

}  // namespace kvbench::tasks::ruler
