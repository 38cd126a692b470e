#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

namespace kvbench {

// Appends the item unless the list holds it already.
template <typename T>
void add_once(const std::type_identity_t<T>& item, std::vector<T>& list) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

}  // namespace kvbench
