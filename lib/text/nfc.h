#pragma once

#include <string>
#include <string_view>

namespace kvbench::text {

// Unicode's NFC as Hugging Face's tokenizers computes it, in O(n log n). `text` is valid UTF-8.
std::string to_nfc(std::string_view text);

}  // namespace kvbench::text
