// Compiles the tile kernels once for each instruction set, and picks one at run time.
#include "kernels/cpu/tile.h"

// Left out: vectors of a size unknown when compiling, which cannot form arrays, and targets that
// add nothing for float32.
#define HWY_DISABLED_TARGETS                                                                   \
  (HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | \
   HWY_AVX10_2)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile.cpp"
#include <hwy/foreach_target.h>
// Must come after foreach_target.h.
#include <hwy/highway.h>

#include "kernels/cpu/narrow_tile-inl.h"
#include "kernels/cpu/wide_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::cpu::HWY_NAMESPACE {

TileShape shape_of_target() { return {kLanes, kLanes * kMostVectors}; }

template <int kVectors = kMostVectors>
void attend_wide(const Tile& tile, const KeyList& list) {
  if constexpr (kVectors > 1) {
    if (std::ssize(tile.rows) <= (kVectors - 1) * kLanes) {
      attend_wide<kVectors - 1>(tile, list);
      return;
    }
  }
  WideTile<kVectors>(tile, list).run();
}

template <int kRows = kMostNarrowRows>
void attend_narrow(const Tile& tile, const KeyList& list) {
  if constexpr (kRows > 1) {
    if (std::ssize(tile.rows) < kRows) {
      attend_narrow<kRows - 1>(tile, list);
      return;
    }
  }
  NarrowTile<kRows>(tile, list).run();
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

}  // namespace kvbench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvbench::cpu {

HWY_EXPORT(shape_of_target);
HWY_EXPORT(attend_on_target);

TileShape tile_shape() { return HWY_DYNAMIC_DISPATCH(shape_of_target)(); }

void attend_tile(const Tile& tile) { HWY_DYNAMIC_DISPATCH(attend_on_target)(tile); }

}  // namespace kvbench::cpu
#endif
