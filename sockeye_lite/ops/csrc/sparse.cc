#include "sparse.h"

#include <numeric>

#include "bfloat16.h"
#include "runtime.h"
#include "tiles.h"

namespace sl {
namespace {

constexpr float kDensityLimit = 0.2f;
constexpr int kVectors = kLanes == 16 ? 4 : 8;  // sums that are held in registers
constexpr int kPanelColumns = kVectors * kLanes;
constexpr int kGroupRows = 64;

using Entry = SparseMatrix::Entry;

// Returns a bit for each of the first 64 values of `row`, which is set unless the value is zero.
ALWAYS_INLINE uint64_t nonzero_bits(const float* row, int count) {
  uint64_t bits = 0;
  for_each_vector(std::min(count, 64),
                  [&](int j, int lanes) { bits |= uint64_t{sl::nonzero_bits(load(row + j, lanes))} << j; });
  return bits;
}

// Adds the rows of `panel` that the entries name, each times its value, to `total`.
ALWAYS_INLINE void add_rows(const Entry* entry, const Entry* end, const float* panel, float* total) {
  while (entry < end) {
    const int block_end = round_up(entry->column + 1, kDepthBlock);
    Vec sums[kVectors] = {};
    do {
      const float* const row = panel + entry->column * kPanelColumns;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) add_scaled(sums[v], entry->value, load(row + v * kLanes));
    } while (++entry < end && entry->column < block_end);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) store(total + v * kLanes, load(total + v * kLanes) + sums[v]);
  }
}

// Adds to `row` the dot products of `a` with those rows of `vectors` that the entries name.
// Each product takes a lane of its own, because a sum across lanes would round differently.
template <int Squares>
ALWAYS_INLINE void add_dot_products(const float* a, View vectors, const Entry* entries, int count, float* row) {
  typedef float Lanes __attribute__((vector_size(4 * kSquare)));
  const float* from[Squares * kSquare];
  for (int n = 0; n < Squares * kSquare; ++n) from[n] = vectors[entries[std::min(n, count - 1)].column];
  Lanes sums[Squares] = {};
  int k = 0;
  for (; k + kSquare <= vectors.columns; k += kSquare)
#pragma GCC unroll 4
    for (int s = 0; s < Squares; ++s) {
      Lanes square[kSquare];
      transpose_square([&](int n) { return from[s * kSquare + n] + k; }, reinterpret_cast<float*>(square), kSquare);
#pragma GCC unroll 8
      for (int i = 0; i < kSquare; ++i) add_scaled(sums[s], a[k + i], square[i]);
    }
  for (; k < vectors.columns; ++k)
    for (int s = 0; s < Squares; ++s) {
      Lanes column;
      for (int n = 0; n < kSquare; ++n) column[n] = from[s * kSquare + n][k];
      add_scaled(sums[s], a[k], column);
    }
  for (int n = 0; n < std::min(count, Squares * kSquare); ++n) row[entries[n].column] += sums[n / kSquare][n % kSquare];
}

}  // namespace

bool is_sparse(View matrix, Precision precision) {
  constexpr int kSamples = 16;
  if (matrix.rows < kSamples || matrix.columns < kDepthBlock) return false;
  long nonzeros = 0;
  for (int sample = 0; sample < kSamples; ++sample)
    for (int j = 0; j < matrix.columns; j += 64)
      nonzeros += __builtin_popcountll(nonzero_bits(matrix[matrix.rows / kSamples * sample] + j, matrix.columns - j));
  // Beside integers, the choice changes bits, so it must not depend on the processor.
  const bool is_fast = precision == Precision::kInt16 || (precision == Precision::kBfloat16 && sl_bfloat16_is_native());
  const int dense_speed = is_fast ? 2 : 1;
  return nonzeros * dense_speed < kDensityLimit * kSamples * matrix.columns;
}

SparseMatrix::SparseMatrix(View dense, Precision precision) : SparseMatrix(dense.rows, dense.columns, precision) {
  entries_.reserve(kDensityLimit * rows_ * columns_);
  for (int i = 0; i < rows_; ++i) {
    for (int first = 0; first < columns_; first += 64)
      for (uint64_t bits = nonzero_bits(dense[i] + first, columns_ - first); bits; bits &= bits - 1) {
        const int j = first + __builtin_ctzll(bits);
        entries_.push_back({j, dense[i][j]});
      }
    starts_[i + 1] = entries_.size();
  }
  if (precision == Precision::kBfloat16)
    for (Entry& entry : entries_) round_to_bfloat16(&entry.value, 1);
}

void SparseMatrix::round(float* values, long count) const {
  if (precision_ == Precision::kBfloat16) round_to_bfloat16(values, count);
}

SparseMatrix SparseMatrix::transposed() const {
  SparseMatrix result(columns_, rows_, precision_);
  for (const Entry& entry : entries_) ++result.starts_[entry.column + 1];
  std::partial_sum(result.starts_.begin(), result.starts_.end(), result.starts_.begin());
  std::vector<int> next = result.starts_;
  result.entries_.resize(entries_.size());
  for (int i = 0; i < rows_; ++i)
    for (const Entry* entry = begin(i); entry < end(i); ++entry)
      result.entries_[next[entry->column]++] = {i, entry->value};
  return result;
}

void multiply(const SparseMatrix& a, View b, View c, const Epilogue& epilogue) {
  const Mask mask(epilogue.dropout);
  parallel_for(divide_up(c.columns, kPanelColumns), [&](int number) {
    thread_local Scratch scratch;
    const int left = number * kPanelColumns;
    float* const panel = scratch.floats(size_t{kPanelColumns} * b.rows);
    if (left + kPanelColumns > c.columns) std::fill_n(panel, size_t{kPanelColumns} * b.rows, 0.f);
    pack_panel(b.column_slice(left, kPanelColumns), panel, kPanelColumns);
    a.round(panel, long{kPanelColumns} * b.rows);

    for (int first = 0; first < c.rows; first += kGroupRows) {
      const View out = c.row_slice(first, kGroupRows).column_slice(left, kPanelColumns);
      alignas(64) float buffer[kGroupRows * kPanelColumns] = {};
      const View totals(buffer, out.rows, out.columns, kPanelColumns);
      if (epilogue.accumulate) {
        copy(out, totals);
      } else if (epilogue.bias) {
        copy({const_cast<float*>(epilogue.bias) + left, out.rows, out.columns, 0}, totals);
      }
      const View lines = out.column_step == 1 ? out : out.transposed();
      for (int i = 0; i < kGroupRows; ++i) {
        prefetch(lines.row_slice(i, 1));
        if (i < out.rows) add_rows(a.begin(first + i), a.end(first + i), panel, totals[i]);
      }
      if (epilogue.relu || mask || epilogue.residual) apply_epilogue(totals, epilogue, mask, first, left);
      copy(out.column_step == 1 ? totals : totals.transposed(), lines);
    }
  });
}

void multiply_at(const SparseMatrix& pattern, View a, View b, View c) {
  thread_local Scratch scratch;
  for (int top = 0; top < b.rows; top += kDepthBlock) {
    const View block = b.row_slice(top, kDepthBlock).transposed(), vectors = scratch.matrix(block.rows, block.columns);
    parallel_for(divide_up(block.rows, kGroupRows), [&](int group) {
      const View part = vectors.row_slice(group * kGroupRows, kGroupRows);
      copy(block.row_slice(group * kGroupRows, kGroupRows), part);
      pattern.round(part.data, part.rows * part.row_step);
    });
    parallel_for(c.rows, [&](int i) {
      if (top == 0) std::fill_n(c[i], c.columns, 0.f);
      float factor[kDepthBlock];
      std::copy_n(a[i] + top, vectors.columns, factor);
      pattern.round(factor, vectors.columns);
      const Entry *entry = pattern.begin(i), *end = pattern.end(i);
      for (; end - entry > kSquare; entry += std::min<long>(2 * kSquare, end - entry))
        add_dot_products<2>(factor, vectors, entry, end - entry, c[i]);
      if (entry < end) add_dot_products<1>(factor, vectors, entry, end - entry, c[i]);
    });
  }
}

}  // namespace sl
