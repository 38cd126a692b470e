#pragma once

#include <deque>
#include <map>
#include <utility>

namespace kvbench::results {

// A map that iterates in insertion order, which keeps things in the order of the config.
template <typename Key, typename Value>
class OrderedMap {
 public:
  Value& operator[](const Key& key) {
    const auto [place, is_new] = places_.try_emplace(key, items_.size());
    if (is_new) items_.emplace_back(key, Value{});
    return items_[place->second].second;
  }

  [[nodiscard]] size_t size() const { return items_.size(); }
  [[nodiscard]] auto begin() const { return items_.begin(); }
  [[nodiscard]] auto end() const { return items_.end(); }

 private:
  std::map<Key, size_t> places_;
  std::deque<std::pair<Key, Value>> items_;
};

}  // namespace kvbench::results
