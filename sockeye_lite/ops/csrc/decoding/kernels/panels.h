// What the float32 and the int8 matrix have in common: panels of adjacent outputs, and the walk over a product's tiles.
#pragma once

#include <type_traits>

#include "../../runtime.h"
#include "../../simd.h"
#include "matrix.h"

namespace sl::decoding {

constexpr int kPanelVectors = kRegisters / 8;
constexpr int kPanelColumns = kPanelVectors * kLanes;

// The packed weights. A panel has `depth` lines, and a line has four bytes for each of kPanelColumns outputs.
class Panels {
 public:
  Panels(int outputs, int depth)
      : count(divide_up(outputs, kPanelColumns)),
        depth(depth),
        size(long(depth) * kPanelColumns),
        data_(memory_.floats(count * size)) {
    std::fill_n((*this)[count - 1], size, 0.f);  // the outputs that fill up the last panel
  }

  float* operator[](int panel) const { return data_ + panel * size; }

  // Returns an output's place in the first line. Its others follow kPanelColumns apart.
  float* column(int output) const { return (*this)[output / kPanelColumns] + output % kPanelColumns; }

  const int count, depth;
  const long size;

 private:
  Scratch memory_;
  float* const data_;
};

// A few rows of a product, in the columns of one panel.
struct Tile {
  int first_row, first_column;
  const float* panel;
  // While it reads line k, a tile prefetches from `ahead` + k x `ahead_step`. Together, a panel's tiles fetch the next.
  const char* ahead;
  int ahead_step;

  ALWAYS_INLINE Vec line(int k, int vector) const { return load(panel + k * kPanelColumns + vector * kLanes); }
  ALWAYS_INLINE void prefetch(int k) const { __builtin_prefetch(ahead + k * ahead_step, 0, 2); }
};

// Calls visit(rows), with `rows` as a constant of the compiler.
template <int MaxRows, class Visit>
ALWAYS_INLINE void with_constant(int rows, Visit visit) {
  if (rows == MaxRows) return visit(std::integral_constant<int, MaxRows>());
  if constexpr (MaxRows > 1) with_constant<MaxRows - 1>(rows, visit);
}

// Calls compute(rows, tile) for tiles of at most MaxRows that cover a product. Each panel serves all rows in turn.
template <int MaxRows, class Compute>
void for_each_tile(const Panels& panels, int rows, Compute compute) {
  const int tiles = divide_up(rows, MaxRows), ahead_step = divide_up(kPanelColumns * sizeof(float), tiles);
  parallel_for(panels.count, [&](int panel) {
    Tile tile{0, panel * kPanelColumns, panels[panel], reinterpret_cast<const char*>(panels[panel + 1]), ahead_step};
    for (int left = tiles; left > 0; --left) {
      const int count = divide_up(rows - tile.first_row, left);
      with_constant<MaxRows>(count, [&](auto constant) { compute(constant, tile); });
      tile.first_row += count;
      tile.ahead += ahead_step * panels.depth;
    }
  });
}

// Returns the bias of one vector of a tile's columns, or zeros.
ALWAYS_INLINE Vec bias_of(const Tile& tile, int vector, const Epilogue& epilogue, int outputs) {
  const int column = tile.first_column + vector * kLanes;
  return epilogue.bias && column < outputs ? load(epilogue.bias + column, outputs - column) : Vec{};
}

// Applies the rest of the epilogue to a tile's values, which have their bias, and stores those that lie inside y.
template <int Rows>
ALWAYS_INLINE void finish(const Vec (&values)[Rows][kPanelVectors], const Tile& tile, const Epilogue epilogue,
                          const View y) {
  auto finish_column = [&](int vector, int lanes) __attribute__((always_inline)) {
    const int column = tile.first_column + vector * kLanes;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      Vec value = epilogue.relu ? max(Vec{}, values[i][vector]) : values[i][vector];
      if (epilogue.residual) value += load(epilogue.residual[tile.first_row + i] + column, lanes);
      store(y[tile.first_row + i] + column, value, lanes);
    }
  };
#pragma GCC unroll 4
  for (int vector = 0; vector < kPanelVectors; ++vector) {
    const int lanes = y.columns - tile.first_column - vector * kLanes;
    if (lanes >= kLanes) {
      finish_column(vector, kLanes);
    } else if (lanes > 0) {
      finish_column(vector, lanes);
    }
  }
}

}  // namespace sl::decoding
