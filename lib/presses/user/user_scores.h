#pragma once

#include "base/params.h"
#include "presses/core/layer_view.h"

// What a user's score function may ask for by name, and what it must return. It is the same for a
// script and for C++.
namespace kvbench::presses {

Choices tensor_input_names();
// Other cells read the same tensor, so a user's function must get a copy.
Tensor tensor_input(const std::string& name, LayerView& layer);
// Whether queries have to be buffered for it while decoding.
bool needs_queries(std::string_view input);

// Whether a key of a press object means something else, so that no parameter may have that name.
bool is_reserved_key(std::string_view name);
// Whether a call can spell it without quotes.
bool is_plain_word(const std::string& text);

// Takes [heads, tokens] or [tokens]. Infinite scores at the two ends of every head become pinned
// tokens. Throws RunError with the cause.
Scores to_scores(const Tensor& result, const LayerView& layer);

}  // namespace kvbench::presses
