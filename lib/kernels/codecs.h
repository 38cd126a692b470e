#pragma once

#include <array>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/rows.h"

// The formats in which serving engines store keys and values. docs/formats.md defines them.
namespace kvbench::kernels {

// Codes each row by itself. A coded row is its codes, packed from the lowest bit of the first byte
// on, and then the scales of its blocks.
struct Codec {
  enum class Format : uint8_t {
    kFp8,     // E4M3, with no scale
    kQ8,      // llama.cpp's q8_0, with a float16 scale
    kQ4,      // llama.cpp's q4_0, with a float16 scale
    kNvfp4,   // E2M1, with an E4M3 scale
    kLevels,  // TurboQuant's keys, once they are rotated, with the row's norm in float16
    kRange,   // TurboQuant's values, with the row's lowest number and its step in float16
  };

  // Only kLevels and kRange read `chosen_bits`, which is 3 or 4.
  Codec(Format format, int64_t width, int64_t chosen_bits);

  [[nodiscard]] int64_t code_bytes() const { return (width * bits + 7) / 8; }
  [[nodiscard]] int64_t row_bytes() const { return code_bytes() + width / block * scale_bytes; }

  Format format;
  int64_t width;  // the channels of a row
  int64_t bits = 4;
  int64_t block = 32;       // the channels that share their scales
  int64_t scale_bytes = 2;  // of one block
  // For kNvfp4 and kLevels, what each code stands for, ascending. A number's code is the count of
  // thresholds that are not above it.
  std::array<float, 16> levels{};
  std::array<float, 16> thresholds{};
};

// float32 [rows, width] -> uint8 [rows, row_bytes]
Tensor encode(const Tensor& rows, const Codec& codec);

// Multiplies each `block` channels of float32 [rows, width] by the orthonormal Hadamard matrix,
// which is its own inverse. `block` is a power of two.
Tensor hadamard(const Tensor& rows, int64_t block);

// Keys or values as a store holds them.
struct CodedRows {
  Tensor codes;  // uint8 [slots, bytes of a row]
  std::variant<CodeRanges, Codec> format;
  int64_t rotation = 1;  // The rows went through `hadamard` in blocks of this size.
  Tensor exact;          // [rows, width], in the model's type, to which decoded rows are rounded
  // The slots that are not coded yet, ascending, each with its row of `exact`.
  std::vector<std::pair<int64_t, int64_t>> exact_slots{};
};

// All rows, as [slots, width] in the model's type.
Tensor restore(const CodedRows& rows);

}  // namespace kvbench::kernels
