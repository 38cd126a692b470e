#pragma once

#include <optional>
#include <string>
#include <string_view>

// How vocabularies spell bytes, and how bytes become text again.
namespace kvbench::text {

// Byte-level vocabularies write each byte as one printable character, as GPT-2's does. Gives the
// bytes of such an entry, or nothing if it has some other character.
std::optional<std::string> byte_level_bytes(std::string_view entry);

// The byte that an entry such as "<0x0A>" stands for.
std::optional<char> fallback_byte(std::string_view entry);

// Replaces each maximal ill-formed subpart by U+FFFD, as Unicode recommends.
std::string repair_utf8(std::string_view bytes);

std::string_view trim_start(std::string_view text, bool (*is_space)(char32_t));
std::string_view trim_end(std::string_view text, bool (*is_space)(char32_t));

// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace kvbench::text
