// The product of large matrices. A strip of `a`, one tile high and several depth blocks long, stays in the first-level
// cache while the panels of `b` stream past it from the second. So `a` is read in order, and `c` is visited rarely.
#include <array>
#include <utility>

#include "runtime.h"
#include "tiles.h"

namespace sl {
namespace {

constexpr int kStripDepth = 4 * kDepthBlock;
constexpr int kPackedFloats = 1 << 16;  // half of a small second-level cache
constexpr int kLineFloats = 16;

// The cache lines of a block that is needed next. A few are prefetched before each of `turns` tiles.
class Upcoming {
 public:
  Upcoming(View block, int turns) : block_(block.column_step == 1 ? block : block.transposed()) {
    if (block_.columns <= 0 || block_.rows <= 0) block_ = {};
    share_ = divide_up(block_.rows * divide_up(block_.columns, kLineFloats), turns);
  }

  void skip(int turns) {
    if (!block_) return;
    const int line = turns * share_, per_row = divide_up(block_.columns, kLineFloats);
    row_ = line / per_row;
    column_ = line % per_row * kLineFloats;
  }

  ALWAYS_INLINE void prefetch() {
    int row = row_, column = column_;
    for (int left = share_; left > 0 && row < block_.rows; --left) {
      __builtin_prefetch(block_[row] + column, 0, 2);
      if ((column += kLineFloats) >= block_.columns) column = 0, ++row;
    }
    row_ = row, column_ = column;
  }

 private:
  View block_;
  int share_, row_ = 0, column_ = 0;
};

// Sets `tile` to `initial` + `strip` x `panel`. `initial` is the tile itself, a bias with a row step of 0, or absent.
template <int Rows, int Vectors>
void multiply_tile(const View& strip, const float* panel, const View& tile, const View& initial) {
  const float *a = strip.data, *start = initial.data;
  float* const c = tile.data;
  const long row_step = strip.row_step, column_step = strip.column_step, c_row_step = tile.row_step;
  const int last_lanes = tile.columns - (Vectors - 1) * kLanes;
  long start_row_step = initial.row_step;
#pragma GCC unroll 16
  for (int i = 0; i < Rows; ++i) __builtin_prefetch(c + i * c_row_step + kLineFloats - 1, 1);
  for (int left = strip.columns; left > 0; left -= kDepthBlock, start = c, start_row_step = c_row_step) {
    Vec sums[Rows][Vectors];
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[i][v] = Vec{};
#pragma GCC unroll 4
    for (int k = std::min(left, kDepthBlock); k > 0; --k, a += column_step, panel += Vectors * kLanes) {
      Vec b[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) b[v] = load(panel + v * kLanes);
#pragma GCC unroll 16
      for (int i = 0; i < Rows; ++i) {
        Vec element = splat(a[i * row_step]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[i][v] += element * b[v];
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        int lanes = v == Vectors - 1 ? last_lanes : kLanes;
        if (start) sums[i][v] += load(start + i * start_row_step + v * kLanes, lanes);
        store(c + i * c_row_step + v * kLanes, sums[i][v], lanes);
      }
  }
}

template <int... Index>
constexpr auto tile_table(std::integer_sequence<int, Index...>) {
  return std::array{&multiply_tile<Index / kTileVectors + 1, Index % kTileVectors + 1>...};
}

constexpr auto kTileKernels = tile_table(std::make_integer_sequence<int, kTileRows * kTileVectors>());

// Returns a copy of a transposed strip, in which each step of the depth no longer lies in a page of its own.
View gathered(View strip, float* to) {
  for (int k = 0; k < strip.columns; ++k)
    for_each_vector(strip.rows, [&](int i, int lanes) {
      store(to + k * kTileRows + i, load(strip.data + k * strip.column_step + i, lanes));
    });
  return {to, strip.rows, strip.columns, 1, kTileRows};
}

}  // namespace

void multiply_in_strips(View a, View b, View c, const Epilogue& epilogue) {
  constexpr int kGroupStrips = 8;  // one thread's task
  thread_local Scratch packing;
  float* const packed = packing.floats(kPackedFloats);
  const Mask mask(epilogue.dropout);
  // Spans of about equal depth, because a short last one would still go through all of c.
  const int span = round_up(divide_up(b.rows, divide_up(b.rows, kStripDepth)), kDepthBlock);
  const int width = kPackedFloats / span / kTileColumns * kTileColumns, strips = divide_up(c.rows, kTileRows);
  auto block_at = [&](int top, int left) { return b.row_slice(top, span).column_slice(left, width); };

  for (int left = 0; left < c.columns; left += width)
    for (int top = 0; top < b.rows; top += span) {
      const View block = block_at(top, left);
      const int depth = block.rows, panels = divide_up(block.columns, kTileColumns);
      const bool adds = epilogue.accumulate || top > 0, last = top + depth == b.rows;
      const bool has_epilogue = last && (epilogue.relu || mask || epilogue.residual);
      const View next = !last                      ? block_at(top + span, left)
                        : left + width < c.columns ? block_at(0, left + width)
                                                   : epilogue.next_b.row_slice(0, span).column_slice(0, width);

      parallel_for(panels, [&](int panel) {
        pack_panel(block.column_slice(panel * kTileColumns, kTileColumns), packed + panel * kTileColumns * depth);
      });
      parallel_for(divide_up(strips, kGroupStrips), [&](int group) {
        alignas(64) float copy[kStripDepth * kTileRows + kLanes];
        Upcoming next_block(next, strips * panels);
        next_block.skip(group * kGroupStrips * panels);
        for (int number = group * kGroupStrips; number < std::min(strips, (group + 1) * kGroupStrips); ++number) {
          const int row = number * kTileRows;
          const View in_place = a.row_slice(row, kTileRows).column_slice(top, depth);
          const View strip = a.column_step == 1 ? in_place : gathered(in_place, copy);
          const View out = c.row_slice(row, kTileRows).column_slice(left, width);
          const View residual = epilogue.residual.row_slice(row, kTileRows).column_slice(left, width);
          for (int j = 0; j < out.columns; j += kTileColumns) {
            const View tile(out.data + j, out.rows, std::min(kTileColumns, out.columns - j), out.row_step);
            float* const bias = epilogue.bias ? const_cast<float*>(epilogue.bias) + left + j : nullptr;
            next_block.prefetch();
            if (last && residual) prefetch(residual.column_slice(j, kTileColumns));
            kTileKernels[(tile.rows - 1) * kTileVectors + (tile.columns - 1) / kLanes](
                strip, packed + j * depth, tile, adds ? tile : View(bias, 1, tile.columns, 0));
          }
          if (has_epilogue) apply_epilogue(out, epilogue, mask, row, left);
        }
      });
    }
}

}  // namespace sl
