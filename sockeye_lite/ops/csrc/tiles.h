// What the two matrix products have in common: the size of a tile, the packing of `b`, and the epilogue.
#pragma once

#include "gemm.h"

namespace sl {

// A tile's sums, one row of a panel and one element of `a` fill the vector registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int kTileColumns = kTileVectors * kLanes;

// A sum is the total of its blocks of this depth, in their order. Every trained model's bits depend on that.
constexpr int kDepthBlock = 128;

#if defined(__AVX2__)
constexpr int kSquare = 8;

ALWAYS_INLINE void transpose_square(const float* from, long from_step, float* to, long to_step) {
  for (int half = 0; half < 2; ++half) {
    __m256 rows[4];
    for (int i = 0; i < 4; ++i) {
      const float* upper = from + i * from_step + 4 * half;
      rows[i] =
          _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(upper)), _mm_loadu_ps(upper + 4 * from_step), 1);
    }
    __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    float* out = to + 4 * half * to_step;
    _mm256_storeu_ps(out, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(out + to_step, _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_storeu_ps(out + 2 * to_step, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(out + 3 * to_step, _mm256_shuffle_ps(high01, high23, 0xee));
  }
}
#else
constexpr int kSquare = 4;

ALWAYS_INLINE void transpose_square(const float* from, long from_step, float* to, long to_step) {
  for (int i = 0; i < kSquare; ++i)
    for (int j = 0; j < kSquare; ++j) to[j * to_step + i] = from[i * from_step + j];
}
#endif

// Copies at most kTileColumns columns into rows of whole vectors, filled up with zeros.
inline void pack_panel(View b, float* panel) {
  const int width = round_up(b.columns, kLanes);
  if (b.column_step == 1) {
    for (int k = 0; k < b.rows; ++k)
      for_each_vector(b.columns, [&](int j, int lanes) { store(panel + k * width + j, load(b[k] + j, lanes)); });
    return;
  }
  if (width != b.columns)
    for (int k = 0; k < b.rows; ++k) store(panel + (k + 1) * width - kLanes, Vec{});
  if (b.rows < kSquare || b.columns < kSquare) {
    for (int j = 0; j < b.columns; ++j)
      for (int k = 0; k < b.rows; ++k) panel[k * width + j] = b.data[j * b.column_step + k];
    return;
  }
  // The last square of each direction overlaps the one before it, which saves a scalar edge.
  for (int next_j = 0; next_j < b.columns; next_j += kSquare)
    for (int next_k = 0; next_k < b.rows; next_k += kSquare) {
      int j = std::min(next_j, b.columns - kSquare), k = std::min(next_k, b.rows - kSquare);
      transpose_square(b.data + j * b.column_step + k, b.column_step, panel + k * width + j, width);
    }
}

inline void apply_epilogue(View c, const Epilogue& epilogue, const Mask& mask, int first_row, int first_column) {
  const bool relu = epilogue.relu;
  for (int i = 0; i < c.rows; ++i) {
    const Mask row_mask = mask.row(first_row + i);
    const float* residual = epilogue.residual ? epilogue.residual[first_row + i] + first_column : nullptr;
    float* row = c[i];
    for_each_vector(c.columns, [&](int j, int lanes) {
      Vec value = load(row + j, lanes);
      if (relu) value = max(Vec{}, value);
      if (row_mask) value = row_mask.apply(value, first_column + j);
      if (residual) value += load(residual + j, lanes);
      store(row + j, value, lanes);
    });
  }
}

inline void prefetch(View block) {
  for (int i = 0; i < block.rows; ++i)
    for (int j = 0; j < block.columns; j += 16) __builtin_prefetch(block[i] + j);
}

// Computes what `multiply` does, bit for bit, in an order that suits large matrices on AVX2.
void multiply_in_strips(View a, View b, View c, const Epilogue&);

}  // namespace sl
