// A register-blocked product. `b` is packed into panels one tile wide; `a` is read where it lies.
#include "gemm.h"

#include <array>
#include <utility>

#include "runtime.h"
#include "tiles.h"

namespace sl {
namespace {

// A packed block of kDepthBlock x kColumnBlock stays in the second-level cache.
constexpr int kColumnBlock = 512;
constexpr int kRowBlock = 48;

// The memory named by `prefetch_next`. Each tile takes a part of it to prefetch while it computes.
class PrefetchQueue {
 public:
  void reset(std::initializer_list<View> upcoming) {
    count_ = 0;
    for (View view : upcoming)
      if (view && view.rows > 0 && view.column_step == 1 && view.row_step <= view.columns + 16 && count_ < kCapacity)
        ranges_[count_++] = {view.data, view[view.rows]};
  }

  const float* take(int floats, const float* otherwise) {
    if (count_ == 0) return otherwise;
    const float* start = ranges_[count_ - 1].first;
    if ((ranges_[count_ - 1].first += floats) >= ranges_[count_ - 1].second) --count_;
    return start;
  }

 private:
  static constexpr int kCapacity = 6;
  std::pair<const float*, const float*> ranges_[kCapacity];
  int count_ = 0;
};

thread_local PrefetchQueue prefetch_queue;

// A tile prefetches this many floats per step of its depth.
constexpr int kFetchRate = kLanes / 2;

struct Tile {
  const float* a;
  long a_row_step, a_column_step;
  const float* panel;
  long panel_step;
  const float* upcoming;
  int depth;
  float* c;
  long c_row_step;
  int last_lanes;
  const float* start;  // what the sums start from: c, a bias or nothing
  long start_row_step;
};

template <int Rows, int Vectors>
void multiply_tile(const Tile& tile) {
  Vec sums[Rows][Vectors];
#pragma GCC unroll 16
  for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      sums[i][v] = Vec{};
      __builtin_prefetch(tile.c + i * tile.c_row_step + v * kLanes, 1);
    }
  const float *a = tile.a, *panel = tile.panel, *upcoming = tile.upcoming;
  const long row_step = tile.a_row_step, column_step = tile.a_column_step, panel_step = tile.panel_step;
#pragma GCC unroll 2
  for (int k = tile.depth; k > 0; --k, a += column_step, panel += panel_step, upcoming += kFetchRate) {
    __builtin_prefetch(upcoming, 0, 2);
    __builtin_prefetch(a + 8 * column_step + Rows - 1);  // a transposed `a` is in a new cache line at every step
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
  const Tile t = tile;  // a copy, which the stores below cannot alias
#pragma GCC unroll 16
  for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      int lanes = v == Vectors - 1 ? t.last_lanes : kLanes;
      if (t.start) sums[i][v] += load(t.start + i * t.start_row_step + v * kLanes, lanes);
      store(t.c + i * t.c_row_step + v * kLanes, sums[i][v], lanes);
    }
}

template <int... Index>
constexpr auto tile_table(std::integer_sequence<int, Index...>) {
  return std::array{&multiply_tile<Index / kTileVectors + 1, Index % kTileVectors + 1>...};
}

constexpr auto kTileKernels = tile_table(std::make_integer_sequence<int, kTileRows * kTileVectors>());

}  // namespace

void prefetch_next(std::initializer_list<View> upcoming) { prefetch_queue.reset(upcoming); }

void multiply(View a, View b, View c, const Epilogue& epilogue) {
  // Strips pay on AVX2. Under AVX-512 they would draw twice as much from the second-level cache, which is unmeasured.
  if (kLanes == 8 && b.rows > kDepthBlock && c.rows > 2 * kRowBlock) return multiply_in_strips(a, b, c, epilogue);
  thread_local Scratch packing;
  float* const packed = packing.floats(kDepthBlock * kColumnBlock);
  const Mask mask(epilogue.dropout);
  // Packing pays only for a `b` that is transposed, ragged, or so wide that its rows crowd each other out of the cache.
  const bool in_place = b.column_step == 1 && b.columns % kLanes == 0 && (b.row_step <= 256 || b.rows <= 32);

  for (int left = 0; left < c.columns; left += kColumnBlock)
    for (int top = 0; top < b.rows; top += kDepthBlock) {
      const View block = b.row_slice(top, kDepthBlock).column_slice(left, kColumnBlock);
      const int depth = block.rows;
      const bool adds = epilogue.accumulate || top > 0;
      const bool has_epilogue = top + depth == b.rows && (epilogue.relu || mask || epilogue.residual);

      parallel_for(in_place ? 0 : divide_up(block.columns, kTileColumns), [&](int panel) {
        pack_panel(block.column_slice(panel * kTileColumns, kTileColumns), packed + panel * kTileColumns * depth);
      });
      parallel_for(divide_up(c.rows, kRowBlock), [&](int row_block) {
        PrefetchQueue& queue = prefetch_queue;
        const int end = std::min(c.rows, (row_block + 1) * kRowBlock);
        if (epilogue.streams)
          queue.reset(
              {epilogue.residual.row_slice(end, kRowBlock), c.row_slice(end, kRowBlock), a.row_slice(end, kRowBlock)});
        for (int j = 0; j < block.columns; j += kTileColumns) {
          const int column = left + j, columns = std::min(kTileColumns, block.columns - j);
          const int vectors = divide_up(columns, kLanes);
          const float* panel = in_place ? block.data + j : packed + j * depth;
          const long panel_step = in_place ? b.row_step : vectors * kLanes;
          for (int row = row_block * kRowBlock; row < end; row += kTileRows) {
            const View out(c[row] + column, std::min(kTileRows, end - row), columns, c.row_step);
            const float* start = adds ? out.data : epilogue.bias ? epilogue.bias + column : nullptr;
            if (has_epilogue && epilogue.residual)
              prefetch(epilogue.residual.row_slice(row, out.rows).column_slice(column, columns));
            kTileKernels[(out.rows - 1) * kTileVectors + vectors - 1](
                {a[row] + top * a.column_step, a.row_step, a.column_step, panel, panel_step,
                 queue.take(depth * kFetchRate, panel), depth, out.data, c.row_step, columns - (vectors - 1) * kLanes,
                 start, adds ? c.row_step : 0});
            if (has_epilogue) apply_epilogue(out, epilogue, mask, row, column);
          }
        }
      });
    }
}

}  // namespace sl
