#pragma once

#include <string_view>

#include "tasks/scoring/words.h"

namespace kvbench::tasks {

// Whether kvbench's Python has the package jieba.
bool has_segmenter();

// The words that jieba finds, or without it the characters. Blanks and punctuation are words too.
Words segment(std::string_view text);

// Without case, whitespace, and punctuation of ASCII and Chinese. Words that vanish are left out.
Words normal_chinese(const Words& words);

}  // namespace kvbench::tasks
