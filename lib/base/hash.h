#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace kvbench {

// A 64-bit hash of a sequence of fields, for fingerprints and seeds. Its values are stored in
// results, so they never change: FNV-1a, with each text and list preceded by its length.
class Hasher {
 public:
  Hasher& add(uint64_t number);
  Hasher& add(std::string_view text);
  Hasher& add(std::span<const int32_t> numbers);

  // Adds one text to each hash. The texts have the same length. Each step of a hash waits for a
  // multiplication, and the steps of the other hashes fill that time.
  static constexpr size_t kLanes = 8;
  static void add_side_by_side(std::array<Hasher, kLanes>& hashes,
                               const std::array<const char*, kLanes>& texts, size_t length);

  [[nodiscard]] uint64_t value() const { return state_; }
  [[nodiscard]] std::string hex() const;

 private:
  void add_bytes(uint64_t bits, size_t count);

  uint64_t state_ = 0xcbf29ce484222325;
};

}  // namespace kvbench
