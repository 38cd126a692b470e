#include "tasks/scoring/chinese.h"

#include "base/errors.h"
#include "base/io/python.h"
#include "base/json.h"
#include "base/utf8.h"

namespace kvbench::tasks {
namespace {

// LongBench's set of punctuation, which has 》 but not 《.
constexpr std::u32string_view kPunctuation =
    U"！？｡。＂＃＄％＆＇（）＊＋，－／：；＜＝＞＠［＼］＾＿｀｛｜｝～｟｠｢｣､"
    U"、〃》「」『』【】〔〕〖〗〘〙〚〛〜〝〞〟〰〾〿–—‘’‛“”„‟…‧﹏";

// Loading the dictionary takes a second, so one process serves all texts.
std::string ask_segmenter(const Json& request) {
  static PythonDialogue script("apps/export/segment.py");
  return script.ask(dump_json(request));
}

}  // namespace

bool has_segmenter() {
  static const bool is_there = [] {
    try {
      return ask_segmenter(nullptr) == "true";
    } catch (const RunError&) {
      return false;
    }
  }();
  return is_there;
}

Words segment(std::string_view text) {
  if (!has_segmenter()) return characters_of(text);
  return Json::parse(ask_segmenter(text)).get<Words>();
}

Words normal_chinese(const Words& words) {
  Words normal;
  for (const std::string& word : words) {
    const std::string lower = without_case_and_punctuation(word);
    std::string kept;
    for (std::string_view rest = lower; !rest.empty();) {
      const char32_t character = pop_code_point(rest);
      if (is_whitespace(character) || kPunctuation.find(character) != std::string::npos) continue;
      append_code_point(kept, character);
    }
    if (!kept.empty()) normal.push_back(std::move(kept));
  }
  return normal;
}

}  // namespace kvbench::tasks
