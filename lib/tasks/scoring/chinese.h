#pragma once

#include <string_view>

#include "tasks/scoring/words.h"

namespace kvbench::tasks {

// Whether kvbench's Python has the package jieba.
bool has_segmenter();

// The words that jieba finds, or the characters if it is missing.
// Spaces and punctuation count as words.
Words segment(std::string_view text);

// Lowers the case and removes whitespace and ASCII or Chinese punctuation. Empty words are dropped.
Words normal_chinese(const Words& words);

}  // namespace kvbench::tasks
