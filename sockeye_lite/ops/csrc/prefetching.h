// Two ways in which a product fetches memory into the cache while it computes.
#pragma once

#include <initializer_list>
#include <utility>

#include "simd.h"
#include "view.h"

namespace sl {

constexpr int kLineFloats = 16;

// Contiguous ranges of memory. Each tile takes a part of them, and prefetches it within its innermost loop.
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

// A block of a matrix. A few of its cache lines are prefetched before each of `turns` tiles, from `first_turn` on.
class UpcomingBlock {
 public:
  UpcomingBlock(View block, int turns, int first_turn) : block_(block.column_step == 1 ? block : block.transposed()) {
    if (!block_ || block_.columns <= 0 || block_.rows <= 0) return;
    const int per_row = divide_up(block_.columns, kLineFloats);
    share_ = divide_up(block_.rows * per_row, turns);
    row_ = first_turn * share_ / per_row;
    column_ = first_turn * share_ % per_row * kLineFloats;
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
  int share_ = 0, row_ = 0, column_ = 0;
};

}  // namespace sl
