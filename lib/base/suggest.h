#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvbench {

// `; did you mean "snapkv"?` if one of the known names is close to the given one, else nothing.
std::string suggestion(std::string_view given, const std::vector<std::string>& known);

// `unknown press "snapk"; did you mean "snapkv"?`, or with the known names if none is close.
std::string unknown_name(std::string_view kind, std::string_view given,
                         const std::vector<std::string>& known);

}  // namespace kvbench
