// Compiles the tile kernels once for each instruction set, and picks one at run time.
#include "kernels/cpu/tile.h"

#include "kernels/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile.cpp"
#include <hwy/foreach_target.h>
// Must come after foreach_target.h.
#include <hwy/highway.h>

#include "kernels/cpu/narrow_tile-inl.h"
#include "kernels/cpu/wide_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

TileShape shape_of_target() { return {kLanes, kLanes * kMostVectors}; }

// Queries are stored as float32. Those of a bfloat16 model have zeros in their lower 16 bits.
HWY_INLINE bool is_all_bfloat16(const Tile& tile) {
  if (!tile.bfloat16 || tile.is_coded()) return false;
  Vector bits = hn::Zero(kFloats);
  for (const TileRow& row : tile.rows) {
    for (int64_t c = 0; c < tile.head_dim; c += kLanes) bits = hn::Or(bits, load(row.query + c));
  }
  return hn::AllTrue(kWords, hn::Eq(hn::BitCast(kWords, first_of(bits)), hn::Zero(kWords)));
}

template <int kVectors = kMostVectors>
void attend_wide(const Tile& tile, const KeyList& list) {
  if constexpr (kVectors > 1) {
    if (std::ssize(tile.rows) <= (kVectors - 1) * kLanes) {
      attend_wide<kVectors - 1>(tile, list);
      return;
    }
  }
#if HWY_NATIVE_DOT_BF16
  if (is_all_bfloat16(tile)) {
    if constexpr (kHasAmx) {
      if (tile.head_dim % AmxBlock::kMultiple == 0) {
        WideTile<kVectors, Multiplier::kAmx>(tile, list).run();
        return;
      }
    }
    WideTile<kVectors, Multiplier::kPairs>(tile, list).run();
    return;
  }
#endif
  WideTile<kVectors, Multiplier::kFloats>(tile, list).run();
}

template <int kRows = kMostNarrowRows>
void attend_narrow(const Tile& tile, const KeyList& list) {
  if constexpr (kRows > 1) {
    if (std::ssize(tile.rows) < kRows) {
      attend_narrow<kRows - 1>(tile, list);
      return;
    }
  }
  if (tile.is_coded()) {
    NarrowTile<kRows, float, /*kCoded=*/true>(tile, list).run();
  } else if (tile.bfloat16) {
    NarrowTile<kRows, Half>(tile, list).run();
  } else {
    NarrowTile<kRows, float>(tile, list).run();
  }
}

void attend_on_target(const Tile& tile) {
  const KeyList list(tile);
  if (list.size() == 0) return;
  if (std::ssize(tile.rows) <= kMostNarrowRows) {
    attend_narrow(tile, list);
  } else {
    attend_wide(tile, list);
  }
}

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvbench::kernels::cpu {

HWY_EXPORT(shape_of_target);
HWY_EXPORT(attend_on_target);

TileShape tile_shape() { return HWY_DYNAMIC_DISPATCH(shape_of_target)(); }

void attend_tile(const Tile& tile) { HWY_DYNAMIC_DISPATCH(attend_on_target)(tile); }

}  // namespace kvbench::kernels::cpu
#endif
