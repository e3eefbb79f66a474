// Matrices and index ranges over memory that somebody else owns.
#pragma once

#include <algorithm>
#include <cstdint>

namespace sl {

struct View {
  float* data = nullptr;
  int rows = 0, columns = 0;
  long row_step = 0, column_step = 1;

  View() = default;
  View(float* data, int rows, int columns) : View(data, rows, columns, columns) {}
  View(float* data, int rows, int columns, long row_step, long column_step = 1)
      : data(data), rows(rows), columns(columns), row_step(row_step), column_step(column_step) {}

  explicit operator bool() const { return data != nullptr; }
  float* operator[](long row) const { return data + row * row_step; }
  View transposed() const { return {data, columns, rows, column_step, row_step}; }

  // Slices stop at the edge, and a slice of an absent view is absent.
  View row_slice(int first, int count) const {
    if (!data) return {};
    return {data + first * row_step, std::min(count, rows - first), columns, row_step, column_step};
  }
  View column_slice(int first, int count) const { return transposed().row_slice(first, count).transposed(); }
};

// The rows of one sentence among packed rows.
struct Span {
  int32_t first, length;
};

constexpr int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int round_up(int value, int multiple) { return divide_up(value, multiple) * multiple; }

}  // namespace sl
