#include "text/spelling.h"

#include <array>
#include <charconv>
#include <cstdint>

#include "base/utf8.h"

namespace kvbench::text {
namespace {

// Printable bytes stand for themselves; the 68 others take the code points from 256 in order.
constexpr auto kByteOfCodePoint = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  size_t spare = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    bytes[printable ? byte : spare++] = byte;
  }
  return bytes;
}();

// How many bytes at the start of ill-formed text could have begun a character; at least one.
size_t ill_formed_length(std::string_view bytes) {
  const auto byte = [&](size_t at) {
    return at < bytes.size() ? static_cast<unsigned char>(bytes[at]) : 0;
  };
  const int lead = byte(0);
  if (lead < 0xe0 || lead > 0xf4) return 1;
  const int low = lead == 0xe0 ? 0xa0 : (lead == 0xf0 ? 0x90 : 0x80);
  const int high = lead == 0xed ? 0x9f : (lead == 0xf4 ? 0x8f : 0xbf);
  if (byte(1) < low || byte(1) > high) return 1;
  return byte(2) >= 0x80 && byte(2) <= 0xbf ? 3 : 2;
}

}  // namespace

std::optional<std::string> byte_level_bytes(std::string_view entry) {
  std::string bytes;
  while (!entry.empty()) {
    const char32_t code_point = pop_code_point(entry);
    if (code_point >= kByteOfCodePoint.size() || kByteOfCodePoint[code_point] < 0) return {};
    bytes += static_cast<char>(kByteOfCodePoint[code_point]);
  }
  return bytes;
}

std::optional<char> fallback_byte(std::string_view entry) {
  if (entry.size() != 6 || !entry.starts_with("<0x") || !entry.ends_with('>')) return {};
  unsigned char byte = 0;
  if (std::from_chars(&entry[3], &entry[5], byte, 16).ptr != &entry[5]) return {};
  return static_cast<char>(byte);
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (const auto fault = find_invalid_utf8(bytes)) {
    text.append(bytes.substr(0, *fault)).append("\ufffd");
    bytes.remove_prefix(*fault);
    bytes.remove_prefix(ill_formed_length(bytes));
  }
  return text.append(bytes);
}

std::string_view trim_start(std::string_view text, bool (*is_space)(char32_t)) {
  for (std::string_view rest = text; !rest.empty() && is_space(pop_code_point(rest));) text = rest;
  return text;
}

std::string_view trim_end(std::string_view text, bool (*is_space)(char32_t)) {
  size_t end = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if (!is_space(pop_code_point(rest))) end = text.size() - rest.size();
  }
  return text.substr(0, end);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string replaced;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    replaced.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return replaced.append(text);
}

}  // namespace kvbench::text
