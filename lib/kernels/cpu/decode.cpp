// Turns a few coded rows into floats, with the vectors of each instruction set.
#include "kernels/cpu/decode.h"

#include <ATen/Parallel.h>

#include <numeric>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/targets.h"
#include "kernels/cpu/tile.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/decode.cpp"
#include <hwy/foreach_target.h>
// Must come after foreach_target.h.
#include <hwy/highway.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr hn::Rebind<int16_t, Floats> kShorts;
constexpr hn::Rebind<int8_t, Floats> kBytes;
constexpr hn::Rebind<hwy::float16_t, Floats> kFloat16s;
using Integers = hn::Vec<decltype(kIntegers)>;

template <typename T>
HWY_INLINE T read_at(const uint8_t* bytes) {
  T number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

HWY_INLINE Vector from_float16(hn::Vec<decltype(kShorts)> bits) {
  return hn::PromoteTo(kFloats, hn::BitCast(kFloat16s, bits));
}

HWY_INLINE Vector broadcast_float16(const uint8_t* bytes) {
  return from_float16(hn::Set(kShorts, read_at<int16_t>(bytes)));
}

// With its bits moved into place, an E4M3 number reads as a float16 that is 256 times smaller.
HWY_INLINE Vector from_e4m3(hn::Vec<decltype(kShorts)> extended) {
  const auto moved = hn::AndNot(hn::Set(kShorts, 0x4000), hn::ShiftLeft<7>(extended));
  return hn::Mul(from_float16(moved), hn::Set(kFloats, 256.0F));
}

HWY_INLINE auto load_signed(const uint8_t* bytes) {
  return hn::LoadU(kBytes, reinterpret_cast<const int8_t*>(bytes));
}

// The codes of the channels from `c` on. Eight codes of up to 4 bits lie within one word.
template <int kBits>
HWY_INLINE Integers unpack(const uint8_t* row, uint64_t c) {
  if constexpr (kBits == 8) {
    return hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<uint8_t, Floats>(), row + c));
  } else {
    // A word of 3-bit codes ends in one byte too many, and that of a row's last is in its scales.
    using Word = std::conditional_t<kBits == 2, uint16_t, uint32_t>;
    const uint8_t* bytes = row + c / 8 * kBits;
    auto words = hn::Set(kWords, read_at<Word>(bytes) >> (kLanes < 8 ? c % 8 * kBits : 0));
    if constexpr (kLanes > 8) {
      words = hn::IfThenElse(hn::FirstN(kWords, 8), words,
                             hn::Set(kWords, read_at<Word>(bytes + kBits)));
    }
    const auto shifts =
        hn::Mul(hn::And(hn::Iota(kWords, 0), hn::Set(kWords, 7)), hn::Set(kWords, kBits));
    return hn::BitCast(kIntegers,
                       hn::And(hn::Shr(words, shifts), hn::Set(kWords, (1 << kBits) - 1)));
  }
}

template <int kBits>
HWY_INLINE Vector unpack_floats(const uint8_t* row, int64_t c) {
  return hn::ConvertTo(kFloats, unpack<kBits>(row, c));
}

HWY_INLINE Vector look_up(const float* levels, Integers codes) {
  if constexpr (kLanes == 16) {
    return hn::TableLookupLanes(load(levels), hn::IndicesFromVec(kFloats, codes));
  } else if constexpr (kLanes == 8) {
    return hn::TwoTablesLookupLanes(kFloats, load(levels), load(levels + kLanes),
                                    hn::IndicesFromVec(kFloats, codes));
  } else {
    return hn::GatherIndex(kFloats, levels, codes);
  }
}

template <Codec::Format kFormat, int kBits>
HWY_INLINE void decode_row(const uint8_t* HWY_RESTRICT row, int64_t width, const float* levels,
                           float* HWY_RESTRICT out) {
  using Format = Codec::Format;
  const uint8_t* scales = row + width / 8 * kBits;
  if constexpr (kFormat == Format::kFp8) {
    for (int64_t c = 0; c < width; c += kLanes) {
      store(from_e4m3(hn::PromoteTo(kShorts, load_signed(row + c))), out + c);
    }
  } else if constexpr (kFormat == Format::kQ8 || kFormat == Format::kQ4) {
    for (int64_t block = 0; block < width; block += 32, scales += 2) {
      const Vector scale = broadcast_float16(scales);
      for (int64_t c = block; c < block + 32; c += kLanes) {
        const Integers steps = kFormat == Format::kQ8
                                   ? hn::PromoteTo(kIntegers, load_signed(row + c))
                                   : hn::Sub(unpack<4>(row, c), hn::Set(kIntegers, 8));
        store(hn::Mul(hn::ConvertTo(kFloats, steps), scale), out + c);
      }
    }
  } else if constexpr (kFormat == Format::kNvfp4) {
    for (int64_t c = 0; c < width; c += kLanes) {
      const Vector scale = from_e4m3(hn::Set(kShorts, scales[c / 16]));
      store(hn::Mul(look_up(levels, unpack<4>(row, c)), scale), out + c);
    }
  } else if constexpr (kFormat == Format::kLevels) {
    Vector squares = hn::Zero(kFloats);
    for (int64_t c = 0; c < width; c += kLanes) {
      const Vector level = look_up(levels, unpack<kBits>(row, c));
      squares = hn::MulAdd(level, level, squares);
      store(level, out + c);
    }
    const Vector scale = hn::Div(broadcast_float16(scales),
                                 hn::Set(kFloats, std::sqrt(hn::ReduceSum(kFloats, squares))));
    for (int64_t c = 0; c < width; c += kLanes) store(hn::Mul(load(out + c), scale), out + c);
  } else {
    const Vector low = broadcast_float16(scales);
    const Vector step = broadcast_float16(scales + 2);
    for (int64_t c = 0; c < width; c += kLanes) {
      store(hn::MulAdd(unpack_floats<kBits>(row, c), step, low), out + c);
    }
  }
}

// The arguments of decode_rows.
struct Wanted {
  const CodedRows& rows;
  int64_t start;
  std::span<const int32_t> indices;
  float* out;
  int64_t width = rows.exact.size(1);
  int64_t row_bytes = rows.codes.size(1);
  const uint8_t* codes = rows.codes.const_data_ptr<uint8_t>() + start * row_bytes;
};

template <Codec::Format kFormat, int kBits>
HWY_NOINLINE void decode_all(Wanted wanted, const Codec& codec) {
  constexpr int64_t kBytesAhead = 4096;
  for (const int32_t index : wanted.indices) {
    const uint8_t* row = wanted.codes + index * wanted.row_bytes;
    prefetch(row + kBytesAhead);
    decode_row<kFormat, kBits>(row, wanted.width, codec.levels.data(), wanted.out);
    wanted.out += wanted.width;
  }
}

HWY_INLINE void decode_with(const Wanted& wanted, const Codec& codec) {
  using enum Codec::Format;
  const bool is_three = codec.bits == 3;
  const std::array by_format{decode_all<kFp8, 8>,
                             decode_all<kQ8, 8>,
                             decode_all<kQ4, 4>,
                             decode_all<kNvfp4, 4>,
                             is_three ? &decode_all<kLevels, 3> : &decode_all<kLevels, 4>,
                             is_three ? &decode_all<kRange, 3> : &decode_all<kRange, 4>};
  by_format[static_cast<size_t>(codec.format)](wanted, codec);
}

// Gives each channel the number of its part, from a table of float32 or float16.
HWY_INLINE void spread_parts(const uint8_t* numbers, bool is_float16, int64_t parts, int64_t width,
                             float* by_channel) {
  const int64_t size = width / parts;
  if (size == 1 && is_float16) {
    for (int64_t c = 0; c < width; c += kLanes) {
      store(from_float16(hn::LoadU(kShorts, reinterpret_cast<const int16_t*>(numbers) + c)),
            by_channel + c);
    }
    return;
  }
  // A store may pass the end of its part, which the next part then overwrites.
  for (int64_t part = 0; part < parts; ++part) {
    const Vector number =
        is_float16 ? broadcast_float16(numbers + 2 * part) : broadcast(numbers, part);
    for (int64_t c = 0; c < size; c += kLanes) store(number, by_channel + part * size + c);
  }
}

template <int kBits>
HWY_NOINLINE void decode_ranges(Wanted wanted, const CodeRanges& ranges) {
  const int64_t width = wanted.width;
  const int64_t parts = ranges.table.size(2);
  const int64_t bytes = parts * ranges.table.element_size();
  const bool is_float16 = ranges.table.scalar_type() == at::kHalf;
  const auto* table = static_cast<const uint8_t*>(ranges.table.const_data_ptr());
  const int32_t* ids = ranges.ids.const_data_ptr<int32_t>() + wanted.start;
  float* const low = scratch<float, CodeRanges>(2 * width + kLanes);
  float* const step = low + width;
  int32_t spread_id = -1;
  for (const int32_t index : wanted.indices) {
    float* const out = std::exchange(wanted.out, wanted.out + width);
    if (ids[index] < 0) {
      std::fill_n(out, width, 0.0F);
      continue;
    }
    if (std::exchange(spread_id, ids[index]) != ids[index]) {
      spread_parts(table + 2 * bytes * spread_id, is_float16, parts, width, low);
      spread_parts(table + 2 * bytes * spread_id + bytes, is_float16, parts, width, step);
    }
    for (int64_t c = 0; c < width; c += kLanes) {
      const Vector codes = unpack_floats<kBits>(wanted.codes + index * wanted.row_bytes, c);
      store(hn::Add(hn::Mul(codes, load(step + c)), load(low + c)), out + c);
    }
  }
}

// The fast Walsh-Hadamard transform, in place. It adds in the same order as the reference.
void hadamard_on_target(float* numbers, int64_t count, int64_t block) {
  const Integers lanes = hn::Iota(kIntegers, 0);
  const Vector one = hn::Set(kFloats, 1.0F);
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector own = load(numbers + i);
    HWY_UNROLL(4)
    for (int32_t distance = 1; distance < kLanes; distance *= 2) {
      const Integers bit = hn::Set(kIntegers, distance);
      const Vector other =
          hn::TableLookupLanes(own, hn::IndicesFromVec(kFloats, hn::Xor(lanes, bit)));
      const auto is_second = hn::RebindMask(kFloats, hn::TestBit(lanes, bit));
      own = hn::MulAdd(own, hn::IfThenElse(is_second, hn::Neg(one), one), other);
    }
    store(own, numbers + i);
  }
  for (int64_t distance = kLanes; distance < block; distance *= 2) {
    for (int64_t i = 0; i < count; i += kLanes) {
      if ((i & distance) != 0) continue;
      const Vector first = load(numbers + i);
      const Vector second = load(numbers + i + distance);
      store(hn::Add(first, second), numbers + i);
      store(hn::Sub(first, second), numbers + i + distance);
    }
  }
  const Vector scale = hn::Set(kFloats, 1 / std::sqrt(static_cast<float>(block)));
  for (int64_t i = 0; i < count; i += kLanes) store(hn::Mul(load(numbers + i), scale), numbers + i);
}

// Rounds to the nearest bfloat16, and a tie to the even one, as libtorch does.
HWY_INLINE void round_to_bfloat16(float* numbers, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto bits = hn::BitCast(kWords, load(numbers + i));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
    const auto raised = hn::Add(bits, hn::Add(odd, hn::Set(kWords, 0x7FFF)));
    store(second_of(hn::BitCast(kFloats, raised)), numbers + i);
  }
}

template <typename T>
HWY_INLINE void copy_exact_rows(const Wanted& wanted) {
  const auto& slots = wanted.rows.exact_slots;
  const auto* exact = static_cast<const T*>(wanted.rows.exact.const_data_ptr());
  auto next =
      std::ranges::lower_bound(slots, std::pair(wanted.start + wanted.indices[0], int64_t{0}));
  if (next == slots.end() || next->first > wanted.start + wanted.indices.back()) return;
  for (int64_t i = 0; i < std::ssize(wanted.indices); ++i) {
    const int64_t slot = wanted.start + wanted.indices[i];
    while (next != slots.end() && next->first < slot) ++next;
    if (next == slots.end() || next->first != slot) continue;
    for (int64_t c = 0; c < wanted.width; c += kLanes) {
      store(load(exact + next->second * wanted.width + c), wanted.out + i * wanted.width + c);
    }
  }
}

void decode_on_target(const CodedRows& rows, int64_t start, std::span<const int32_t> indices,
                      float* decoded) {
  const Wanted wanted{rows, start, indices, decoded};
  if (const auto* ranges = std::get_if<CodeRanges>(&rows.format)) {
    const std::array by_bits{decode_ranges<2>, decode_ranges<4>, decode_ranges<8>};
    by_bits.at(ranges->bits / 4)(wanted, *ranges);
  } else {
    decode_with(wanted, std::get<Codec>(rows.format));
  }
  const int64_t count = std::ssize(indices) * wanted.width;
  if (rows.rotation > 1) hadamard_on_target(decoded, count, rows.rotation);
  if (rows.exact.scalar_type() == at::kBFloat16) {
    round_to_bfloat16(decoded, count);
    copy_exact_rows<Half>(wanted);
  } else {
    copy_exact_rows<float>(wanted);
  }
}

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvbench::kernels::cpu {

HWY_EXPORT(decode_on_target);
HWY_EXPORT(hadamard_on_target);

void decode_rows(const CodedRows& rows, int64_t start, std::span<const int32_t> indices,
                 float* decoded) {
  HWY_DYNAMIC_DISPATCH(decode_on_target)(rows, start, indices, decoded);
}

Tensor CpuKernels::hadamard(const Tensor& rows, int64_t block) const {
  if (block % kHeadDimMultiple != 0) return Kernels::hadamard(rows, block);
  Tensor turned = rows.clone(at::MemoryFormat::Contiguous);
  HWY_DYNAMIC_DISPATCH(hadamard_on_target)(turned.data_ptr<float>(), turned.numel(), block);
  return turned;
}

Tensor CpuKernels::restore(const CodedRows& rows) const {
  constexpr int64_t kRowsTogether = 64;
  const int64_t width = rows.exact.size(1);
  if (!attends_to_codes(width)) return Kernels::restore(rows);
  const Tensor restored = at::empty({rows.codes.size(0), width}, at::kFloat);
  float* const out = restored.data_ptr<float>();
  std::array<int32_t, kRowsTogether> indices;
  std::iota(indices.begin(), indices.end(), 0);
  at::parallel_for(0, restored.size(0), 8 * kRowsTogether, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kRowsTogether) {
      decode_rows(rows, first, std::span(indices).first(std::min(kRowsTogether, end - first)),
                  out + first * width);
    }
  });
  return restored.to(rows.exact.scalar_type());
}

bool CpuKernels::attends_to_codes(int64_t head_dim) const {
  return head_dim % kHeadDimMultiple == 0;
}

}  // namespace kvbench::kernels::cpu
#endif
