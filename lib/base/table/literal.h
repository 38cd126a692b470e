#pragma once

#include <string_view>

#include "base/json_fwd.h"

// Values as Python and NumPy print them. Nothing is ever executed.
namespace kvbench {

constexpr int kMostLiteralKeys = 1000;
constexpr size_t kMostLiteralValues = 1'000'000;

// Texts in either quote, numbers, None, True, False, lists, tuples and dicts; so most JSON too.
// A list needs no commas: ['a' "b's"], and np.str_('a') and array(['a']) are what they hold.
// Throws InputError, with a cause but no place.
Json parse_literal(std::string_view text);

// A cell of a CSV file: a list if it is printed as one, else its text. "[1] Smith" and "[sic]"
// are texts, but a broken list of quoted texts is an InputError.
Json parse_list_cell(std::string_view cell);

}  // namespace kvbench
