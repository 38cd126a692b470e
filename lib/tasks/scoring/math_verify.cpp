#include "tasks/scoring/math_verify.h"

#include "base/errors.h"
#include "base/io/python.h"
#include "base/json.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

// The version in environment.yml. Another one may score differently, so raise scorer_revision too.
constexpr std::string_view kVersion = "0.9.0";

// Importing SymPy takes a second, so one process serves all answers.
Json ask_checker(const Json& request) {
  static PythonDialogue script("apps/export/check_math.py");
  return Json::parse(script.ask(dump_json(request)));
}

}  // namespace

void require_math_verify() {
  static const std::string version = ask_checker(nullptr).get<std::string>();
  if (version == kVersion) return;
  throw RunError(
      "mathematical answers are checked by math-verify {0}, and kvbench's Python has {1}; install "
      "math-verify=={0} there, or set KVBENCH_PYTHON",
      kVersion, version);
}

double math_verify(std::string_view prediction, Answers answers) {
  require_math_verify();
  return best_of(answers, [&](const std::string& answer) {
    return percent_if(ask_checker(Json::array({answer, prediction})).get<bool>());
  });
}

}  // namespace kvbench::tasks
