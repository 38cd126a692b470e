#include "tasks/scoring/metrics.h"

#include <doctest/doctest.h>

#include "support/scratch.h"

namespace kvbench::tasks {
namespace {

using List = std::vector<std::string>;

TEST_CASE("string matches look for each answer, in any case") {
  const List answers{"ÉTÉ", "12", "x", "y"};
  CHECK(string_match_all("un été de 1234, no extras cost", answers) == 75);
  CHECK(string_match_all("", answers) == 0);
  CHECK(string_match_part("Y", answers) == 100);
  CHECK(string_match_part("ete 1 2", answers) == 0);
}

TEST_CASE("exact match ignores case, punctuation, articles and spacing") {
  CHECK(exact_match(" the  Eiffel tower.\n", List{"Louvre", "Eiffel Tower"}) == 100);
  CHECK(exact_match("Eiffel Tower, Paris", List{"Eiffel Tower"}) == 0);
  CHECK(exact_match("Tower Eiffel", List{"Eiffel Tower"}) == 0);
}

TEST_CASE("an answer that normalises to nothing does not match everything that does") {
  CHECK(exact_match("a.", List{"A"}) == 100);
  CHECK(exact_match("", List{"A"}) == 0);
  CHECK(exact_match("The", List{"A"}) == 0);
  CHECK(exact_match(" +", List{"+"}) == 100);
  CHECK(exact_match("-", List{"+"}) == 0);
}

TEST_CASE("qa_f1 is the best F1 of normalised words, counted with repeats") {
  // cat cat sat, against cat sat down here: precision 2/3 and recall 1/2.
  CHECK(qa_f1("The cat, a cat sat!", List{"dog", "cat sat down here"}) ==
        doctest::Approx(400.0 / 7));
  CHECK(qa_f1("theatre", List{"atre"}) == 0);
  CHECK(qa_f1("well-known", List{"wellknown"}) == 100);
  // A curly quote is a word boundary, and is not deleted.
  CHECK(qa_f1("“the cat", List{"“ cat"}) == 100);
  CHECK(qa_f1("", List{"the"}) == 0);
}

TEST_CASE("kvpress's clean-up joins lines and RULER's does not") {
  const List answers{"3710343", "1009594"};
  CHECK(ruler_score("niah_multivalue", "kvpress", "371034\n3. 1009594", answers) == 100);
  CHECK(ruler_score("niah_multivalue", "official", "371034\n3. 1009594", answers) == 50);
  CHECK(ruler_score("qa_1", "official", "1009594", answers) == 100);
  CHECK(error_of([&] { ruler_score("vt", "oficial", "", answers); }) ==
        R"(unknown variant "oficial"; did you mean "official"?)");
}

TEST_CASE("metrics are found by name") {
  CHECK(find_metric("qa_f1")("b c", List{"b d"}) == 50);
  CHECK(error_of([] { find_metric("exact"); }) ==
        R"(unknown metric "exact"; did you mean "exact_match"?)");
}

}  // namespace
}  // namespace kvbench::tasks
