#include "text/steps.h"

#include <algorithm>
#include <utility>

#include "text/spelling.h"

namespace kvbench::text {

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text) { return prefix + std::string(text); };
}

Normalizer replace_normalizer(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to)](std::string_view text) {
    return replace_all(text, from, to);
  };
}

Splitter pattern_splitter(Pattern pattern, Words words) {
  return [pattern = std::move(pattern), words](std::string_view text, bool opens_text,
                                               const WordSink& sink) {
    const auto emit = [&](size_t begin, size_t end) {
      if (end > begin) sink(text.substr(begin, end - begin), opens_text && begin == 0);
    };
    for (size_t at = 0; at < text.size();) {
      const auto [begin, end] = pattern.find(text, at);
      if (words == Words::kGapsWithMatch) emit(at, end);
      if (words == Words::kGaps || words == Words::kGapsAndMatches) emit(at, begin);
      if (words == Words::kMatches || words == Words::kGapsAndMatches) emit(begin, end);
      at = end;
    }
  };
}

Splitter prefix_space_splitter() {
  return [](std::string_view text, bool opens_text, const WordSink& sink) {
    sink((text.starts_with(' ') ? "" : " ") + std::string(text), opens_text);
  };
}

Splitter metaspace_splitter(std::string marker, Prepend prepend, bool split) {
  return [marker = std::move(marker), prepend, split](std::string_view text, bool opens_text,
                                                      const WordSink& sink) {
    std::string marked = replace_all(text, " ", marker);
    const bool prepends = prepend == Prepend::kAlways || (prepend == Prepend::kFirst && opens_text);
    if (prepends && !marked.starts_with(marker)) marked.insert(0, marker);
    for (size_t at = 0; at < marked.size();) {
      const size_t end =
          std::min(split ? marked.find(marker, at + 1) : marked.size(), marked.size());
      sink(std::string_view(marked).substr(at, end - at), opens_text && at == 0);
      at = end;
    }
  };
}

}  // namespace kvbench::text
