// The product of matrices as small as one attention head's, for which `multiply` would spend most of its time
// preparing.
#pragma once

#include "gemm.h"
#include "tiles.h"

namespace sl {

// Computes `Vectors` vectors of each row of c = a b. It takes four rows at a time, and repeats the last row at the
// edge.
template <int Vectors>
ALWAYS_INLINE void multiply_columns(const View& a, const float* b, long b_step, float* c, long c_step) {
  constexpr int kRows = 4;
  for (int first = 0; first < a.rows; first += kRows) {
    long rows[kRows];
    const float* from[kRows];
    Vec sums[kRows][Vectors];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      rows[i] = std::min(first + i, a.rows - 1);
      from[i] = a[rows[i]];
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) sums[i][v] = Vec{};
    }
    for (long k = 0; k < a.columns; ++k)
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v)
          add_scaled(sums[i][v], from[i][k * a.column_step], load(b + k * b_step + v * kLanes));
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) store(c + rows[i] * c_step + v * kLanes, sums[i][v]);
  }
}

// Computes c = a b, with the same bits as `multiply`. If c's rows are `padded` to whole vectors, it may write there.
inline void multiply_small(const View& a, const View& b, const View& c, bool padded = false) {
  constexpr int kWidth = 2 * kLanes;
  if (b.rows > kDepthBlock || (c.columns % kLanes && !padded)) return multiply(a, b, c);
  for (int j = 0; j < c.columns; j += kWidth) {
    alignas(64) float packed[kDepthBlock * kWidth];
    View panel = b.column_slice(j, kWidth);
    if (b.column_step != 1 || panel.columns % kLanes) {
      pack_panel(panel, packed, kWidth);
      panel = {packed, panel.rows, panel.columns, kWidth};
    }
    if (panel.columns > kLanes) {
      multiply_columns<2>(a, panel.data, panel.row_step, c.data + j, c.row_step);
    } else {
      multiply_columns<1>(a, panel.data, panel.row_step, c.data + j, c.row_step);
    }
  }
}

}  // namespace sl
