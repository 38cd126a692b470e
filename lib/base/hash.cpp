#include "base/hash.h"

#include <fmt/format.h>

namespace kvbench {
namespace {

constexpr uint64_t kPrime = 0x100000001b3;

}  // namespace

void Hasher::add_bytes(uint64_t bits, size_t count) {
  for (size_t byte = 0; byte < count; ++byte, bits >>= 8U) {
    state_ = (state_ ^ (bits & 0xffU)) * kPrime;
  }
}

Hasher& Hasher::add(uint64_t number) {
  add_bytes(number, sizeof number);
  return *this;
}

Hasher& Hasher::add(std::string_view text) {
  add(text.size());
  for (const char byte : text) add_bytes(static_cast<unsigned char>(byte), 1);
  return *this;
}

Hasher& Hasher::add(std::span<const int32_t> numbers) {
  add(numbers.size());
  for (const int32_t number : numbers) add_bytes(static_cast<uint32_t>(number), sizeof number);
  return *this;
}

void Hasher::add_side_by_side(std::array<Hasher, kLanes>& hashes,
                              const std::array<const char*, kLanes>& texts, size_t length) {
  std::array<uint64_t, kLanes> states{};
  for (size_t lane = 0; lane < kLanes; ++lane) states[lane] = hashes[lane].add(length).state_;
  for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 8
    for (size_t lane = 0; lane < kLanes; ++lane) {
      states[lane] = (states[lane] ^ static_cast<uint8_t>(texts[lane][i])) * kPrime;
    }
  }
  for (size_t lane = 0; lane < kLanes; ++lane) hashes[lane].state_ = states[lane];
}

std::string Hasher::hex() const { return fmt::format("{:016x}", state_); }

}  // namespace kvbench
