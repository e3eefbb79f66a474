// What the matrix products have in common: the size of a tile, the packing of `b`, and the epilogue.
#pragma once

#include "epilogue.h"

namespace sl {

// A tile's sums, one row of a panel and one element of `a` fill the vector registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int kTileColumns = kTileVectors * kLanes;

// A sum is the total of its blocks of this depth, in their order. Every trained model's bits depend on that.
constexpr int kDepthBlock = 128;

#if defined(__AVX2__)
constexpr int kSquare = 8;

// Transposes the square whose rows begin at row(0), row(1) and so on.
template <class Row>
ALWAYS_INLINE void transpose_square(Row row, float* to, long to_step) {
  for (int half = 0; half < 2; ++half) {
    __m256 rows[4];
    for (int i = 0; i < 4; ++i)
      rows[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(row(i) + 4 * half)),
                                     _mm_loadu_ps(row(i + 4) + 4 * half), 1);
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

template <class Row>
ALWAYS_INLINE void transpose_square(Row row, float* to, long to_step) {
  auto low = [](Vec a, Vec b) { return Vec{a[0], b[0], a[1], b[1]}; };
  auto high = [](Vec a, Vec b) { return Vec{a[2], b[2], a[3], b[3]}; };
  const Vec a = load(row(0)), b = load(row(1)), c = load(row(2)), d = load(row(3));
  store(to, low(low(a, c), low(b, d)));
  store(to + to_step, high(low(a, c), low(b, d)));
  store(to + 2 * to_step, low(high(a, c), high(b, d)));
  store(to + 3 * to_step, high(high(a, c), high(b, d)));
}
#endif

// Copies a matrix into one whose rows are contiguous. `from` may be a transposed view.
inline void copy(View from, View to) {
  if (from.column_step == 1) {
    for (int i = 0; i < from.rows; ++i)
      for_each_vector(from.columns, [&](int j, int lanes) { store(to[i] + j, load(from[i] + j, lanes), lanes); });
  } else if (from.rows < kSquare || from.columns < kSquare) {
    for (int j = 0; j < from.columns; ++j)
      for (int i = 0; i < from.rows; ++i) to[i][j] = from.data[j * from.column_step + i];
  } else {
    // The last square of each direction overlaps the one before it, which saves a scalar edge.
    for (int next_j = 0; next_j < from.columns; next_j += kSquare)
      for (int next_i = 0; next_i < from.rows; next_i += kSquare) {
        const int j = std::min(next_j, from.columns - kSquare), i = std::min(next_i, from.rows - kSquare);
        transpose_square([&](int n) { return from.data + (j + n) * from.column_step + i; }, to[i] + j, to.row_step);
      }
  }
}

// Copies at most `width` columns into rows of that length. Their last vector in use is filled up with zeros.
inline void pack_panel(View b, float* panel, int width = kTileColumns) {
  if (b.column_step == 1) {
    for (int k = 0; k < b.rows; ++k)
      for_each_vector(b.columns, [&](int j, int lanes) { store(panel + k * width + j, load(b[k] + j, lanes)); });
    return;
  }
  if (b.columns % kLanes)
    for (int k = 0; k < b.rows; ++k) store(panel + k * width + b.columns / kLanes * kLanes, Vec{});
  copy(b, {panel, b.rows, b.columns, width});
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

// GCC drops a call that only prefetches, unless it is inlined.
ALWAYS_INLINE void prefetch(View block) {
  for (int i = 0; i < block.rows; ++i)
    for (int j = 0; j < block.columns; j += 16) __builtin_prefetch(block[i] + j);
}

}  // namespace sl
