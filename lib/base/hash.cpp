#include "base/hash.h"

#include <fmt/format.h>

namespace kvbench {

void Hasher::add_bytes(uint64_t bits, size_t count) {
  constexpr uint64_t kPrime = 0x100000001b3;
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

std::string Hasher::hex() const { return fmt::format("{:016x}", state_); }

}  // namespace kvbench
