#pragma once

#include <deque>
#include <map>
#include <utility>

namespace kvbench::results {

// A map that is walked in the order in which its keys came, which is that of the config.
template <typename Key, typename Value>
class Groups {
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
