#pragma once

#include <string_view>

#include "base/json_fwd.h"

// Values as Python and NumPy print them. Nothing is ever executed.
namespace kvbench {

constexpr int kMostLiteralKeys = 1000;
constexpr size_t kMostLiteralValues = 1'000'000;

// Parses quoted texts, numbers, None, True, False, lists, tuples and dicts, which covers most JSON.
// NumPy's forms work too: ['a' "b's"] without commas, np.str_('a') and array(['a']).
// Throws InputError, with a cause but no place.
Json parse_literal(std::string_view text);

// Returns a CSV cell as a list if it is printed as one, and else as a text. "[1] Smith" and "[sic]"
// are texts, but a broken list of quoted texts is an InputError.
Json parse_list_cell(std::string_view cell);

}  // namespace kvbench
