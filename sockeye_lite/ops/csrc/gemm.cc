// A register-blocked product. A block of `b` is packed into panels, one tile wide, and stays in the second-level cache.
// Each strip of `a`, one tile high, then passes all the panels. So `a` is read in order, and `c` is visited rarely.
#include "gemm.h"

#include <array>
#include <utility>

#include "bfloat16.h"
#include "prefetching.h"
#include "runtime.h"
#include "tiles.h"

namespace sl {
namespace {

constexpr int kPackedFloats = 1 << 16;         // a block of `b`: half of a small second-level cache
constexpr int kLongestSpan = 4 * kDepthBlock;  // the most rows of such a block
constexpr int kGroupRows = 8 * kTileRows;      // one thread's task
constexpr int kFetchRate = kLanes / 2;         // a tile prefetches this many floats per step of its depth

thread_local PrefetchQueue prefetch_queue;
thread_local Scratch for_a, for_b;  // the factors in a lower precision

// A block of `b`, packed or where it lies.
struct Panels {
  const float* data;
  long row_step, panel_step;
};

// Stands for c = start + a x panels, where `a` and `c` have at most kTileRows rows.
struct Strip {
  View a;
  Panels panels;
  View c;
  const float* start;  // c itself, a bias with a row step of 0, or null
  long start_row_step;
  PrefetchQueue& queue;
  UpcomingBlock& next_block;
};

// The arithmetic of a tile. bfloat16.h has the other kinds.
struct Floats {
  static constexpr int kStepsPerWord = 1;
  static ALWAYS_INLINE void add_product(Vec& sums, const float* a, Vec b) { add_scaled(sums, *a, b); }
};

// Computes the first `count` tiles of a strip.
template <class Arithmetic, int Rows, int Vectors>
void multiply_tiles(const Strip& strip, int count) {
  constexpr int kBlockWords = kDepthBlock / Arithmetic::kStepsPerWord;
  const long row_step = strip.a.row_step, column_step = strip.a.column_step, b_step = strip.panels.row_step;
  const long c_step = strip.c.row_step;
  for (int panel = 0; panel < count; ++panel) {
    const float *a = strip.a.data, *b = strip.panels.data + panel * strip.panels.panel_step;
    const float* upcoming = strip.queue.take(strip.a.columns * kFetchRate, b);
    const float* start = strip.start ? strip.start + panel * kTileColumns : nullptr;
    long start_step = strip.start_row_step;
    float* const c = strip.c.data + panel * kTileColumns;
    strip.next_block.prefetch();
    for (int i = 0; i < Rows; ++i)
      for (int v = 0; v < Vectors * kLanes; v += kLineFloats)
        __builtin_prefetch(c + i * c_step + v + kLineFloats - 1, 1);

    for (int left = strip.a.columns; left > 0; left -= kBlockWords, start = c, start_step = c_step) {
      Vec sums[Rows][Vectors];
#pragma GCC unroll 16
      for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[i][v] = Vec{};
#pragma GCC unroll 4
      for (int k = std::min(left, kBlockWords); k > 0; --k, a += column_step, b += b_step, upcoming += kFetchRate) {
        __builtin_prefetch(upcoming, 0, 2);
        Vec row[Vectors];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) row[v] = load(b + v * kLanes);
#pragma GCC unroll 16
        for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) Arithmetic::add_product(sums[i][v], a + i * row_step, row[v]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) {
          if (start) sums[i][v] += load(start + i * start_step + v * kLanes);
          store(c + i * c_step + v * kLanes, sums[i][v]);
        }
    }
  }
}

using Kernels = std::array<void (*)(const Strip&, int), kTileRows * kTileVectors>;  // by rows, then by vectors

template <class Arithmetic, int... Index>
constexpr Kernels kernel_table(std::integer_sequence<int, Index...>) {
  return {&multiply_tiles<Arithmetic, Index / kTileVectors + 1, Index % kTileVectors + 1>...};
}

template <class Arithmetic>
constexpr Kernels kKernels = kernel_table<Arithmetic>(std::make_integer_sequence<int, kTileRows * kTileVectors>());

const Kernels& bfloat16_kernels() {
#if defined(HAS_BFLOAT16_INSTRUCTION)
  if (sl_bfloat16_is_native()) return kKernels<NativePairs>;
#endif
  return kKernels<EmulatedPairs>;
}

ALWAYS_INLINE void multiply_strip(const Kernels& table, const Strip& strip) {
  const auto* const kernels = &table[(strip.c.rows - 1) * kTileVectors];
  const int whole = strip.c.columns / kTileColumns, rest = strip.c.columns % kTileColumns;
  if (whole) kernels[kTileVectors - 1](strip, whole);
  if (!rest) return;
  const int left = whole * kTileColumns;
  const View c = strip.c.column_slice(left, rest);
  Strip last = strip;
  last.panels.data += whole * strip.panels.panel_step;
  last.start = strip.start ? strip.start + left : nullptr;
  last.c = c;
  if (rest % kLanes == 0) return kernels[rest / kLanes - 1](last, 1);
  // The kernels know only whole vectors, which leaves all their registers to the sums.
  alignas(64) float buffer[kTileRows * kTileColumns];
  last.c = {buffer, c.rows, rest, kTileColumns};
  if (last.start) {
    pack_panel({const_cast<float*>(last.start), c.rows, rest, last.start_row_step}, buffer);
    last.start = buffer, last.start_row_step = kTileColumns;
  }
  kernels[rest / kLanes](last, 1);
  copy(last.c, c);
}

// Returns the panels of a block, for so many `rows` of `a`. They are packed only if that is needed or pays.
ALWAYS_INLINE Panels panels_of(View block, int rows, float* packed) {
  const bool crowds_cache = block.rows > 32 && (rows > 2 * kGroupRows || block.row_step > 256);
  if (block.column_step == 1 && block.columns % kLanes == 0 && !crowds_cache)
    return {block.data, block.row_step, kTileColumns};
  parallel_for(divide_up(block.columns, kTileColumns), [&](int panel) {
    pack_panel(block.column_slice(panel * kTileColumns, kTileColumns), packed + panel * kTileColumns * block.rows);
  });
  return {packed, kTileColumns, kTileColumns * block.rows};
}

// A copy of a transposed `a`, strip by strip, in which each step of the depth no longer lies in a page of its own.
class GatheredStrips {
 public:
  static long floats(int rows, int depth) { return long{round_up(rows, kTileRows)} * (depth + kPadding); }

  GatheredStrips(float* data, int depth) : data_(data), depth_(depth) {}

  View strip(int row, int rows) const { return {data_ + floats(row, depth_), rows, depth_, 1, kTileRows}; }

  void fill(View group) const {
    constexpr int kWhole = 8;  // floats that one move copies. The next step overwrites those past the strip.
    const long strip_step = floats(kTileRows, depth_);
    for (int k = 0; k < depth_; ++k) {
      const float* const from = group.data + k * group.column_step;
      float* to = data_ + k * kTileRows;
      for (int i = 0; i < kGroupRows; i += kLineFloats) __builtin_prefetch(from + 8 * group.column_step + i);
      int row = 0;
      for (; row + kWhole <= group.rows; row += kTileRows, to += strip_step)
        std::memcpy(to, from + row, kWhole * sizeof(float));
      for (; row + kTileRows <= group.rows; row += kTileRows, to += strip_step)
        std::memcpy(to, from + row, kTileRows * sizeof(float));
      for (int i = 0; i < kTileRows; ++i)
        if (row + i < group.rows) to[i] = from[row + i];
    }
  }

 private:
  static constexpr int kPadding = 8;  // steps after each strip, which also spread the strips over the cache's sets
  float* data_;
  int depth_;
};

class Product {
 public:
  Product(const Kernels& kernels, View a, View b, View c, const Epilogue& epilogue, bool lower_triangle = false)
      : kernels_(kernels),
        a_(a),
        b_(b),
        c_(c),
        epilogue_(epilogue),
        mask_(epilogue.dropout),
        lower_triangle_(lower_triangle),
        // Spans of about equal depth, because a short last one would still go through all of c.
        span_(round_up(divide_up(b.rows, divide_up(b.rows, kLongestSpan)), kDepthBlock)),
        width_(kPackedFloats / span_ / kTileColumns * kTileColumns) {}

  void compute() {
    thread_local Scratch packing, gathering;
    float* const packed = packing.floats(kPackedFloats);
    const int groups = divide_up(c_.rows, kGroupRows);
    if (gathers() && c_.columns > width_) all_strips_ = gathering.floats(GatheredStrips::floats(c_.rows, span_));
    for (int top = 0; top < b_.rows; top += span_)
      for (int left = 0; left < c_.columns; left += width_) {
        const Panels panels = panels_of(block_at(top, left), c_.rows, packed);
        parallel_for(groups, [&](int group) { multiply_group(group * kGroupRows, top, left, panels); });
      }
  }

 private:
  bool gathers() const { return a_.column_step != 1 && a_.columns > 32; }

  View block_at(int top, int left) const { return b_.row_slice(top, span_).column_slice(left, width_); }

  View block_after(int top, int left) const {
    if (left + width_ < b_.columns) return block_at(top, left + width_);
    if (top + span_ < b_.rows) return block_at(top + span_, 0);
    return epilogue_.next_b.row_slice(0, span_).column_slice(0, width_);
  }

  // Returns the strips of the `group` of rows from `first` on. The blocks after the leftmost find them ready.
  GatheredStrips gather(View group, int first, int left) const {
    thread_local Scratch scratch;
    if (!gathers()) return {nullptr, 0};
    const GatheredStrips strips(all_strips_ ? all_strips_ + GatheredStrips::floats(first, span_)
                                            : scratch.floats(GatheredStrips::floats(kGroupRows, span_)),
                                group.columns);
    if (left == 0) strips.fill(group);
    return strips;
  }

  // Multiplies the group of rows from `first` on by the block of `b` at (top, left).
  void multiply_group(int first, int top, int left, Panels panels) const {
    const View a = a_.row_slice(first, kGroupRows).column_slice(top, span_);
    const View c = c_.row_slice(first, kGroupRows).column_slice(left, width_);
    const bool adds = epilogue_.accumulate || top > 0;
    const bool finishes = top + span_ >= b_.rows && (epilogue_.relu || mask_ || epilogue_.residual);
    const float* const bias = epilogue_.bias ? epilogue_.bias + left : nullptr;
    const int tiles = divide_up(c.columns, kTileColumns);
    UpcomingBlock next_block(block_after(top, left), divide_up(c_.rows, kTileRows) * tiles, first / kTileRows * tiles);
    PrefetchQueue& queue = prefetch_queue;
    if (epilogue_.streams) {
      auto next = [&](View all) { return all.row_slice(first + kGroupRows, kGroupRows); };
      queue.reset({next(epilogue_.residual), next(c_), next(a_)});
    }
    const GatheredStrips gathered = gather(a, first, left);

    for (int i = 0; i < c.rows; i += kTileRows) {
      View out = c.row_slice(i, kTileRows);
      if (lower_triangle_) out = out.column_slice(0, round_up(first + i + out.rows - left, kLanes));
      if (out.columns <= 0) continue;
      const View strip = gathers() ? gathered.strip(i, out.rows) : a.row_slice(i, kTileRows);
      if (finishes) prefetch(epilogue_.residual.row_slice(first + i, kTileRows).column_slice(left, width_));
      multiply_strip(kernels_,
                     {strip, panels, out, adds ? out.data : bias, adds ? out.row_step : 0, queue, next_block});
      if (finishes) apply_epilogue(out, epilogue_, mask_, first + i, left);
    }
  }

  const Kernels& kernels_;
  const View a_, b_, c_;
  const Epilogue& epilogue_;
  const Mask mask_;
  const bool lower_triangle_;    // whether tiles above the diagonal are left out
  const int span_, width_;       // the rows and columns of a block of `b`
  float* all_strips_ = nullptr;  // room to gather all groups, if several blocks need them
};

}  // namespace

void prefetch_next(std::initializer_list<View> upcoming) { prefetch_queue.reset(upcoming); }

void multiply(View a, View b, View c, const Epilogue& epilogue, Precision precision) {
  if (precision == Precision::kFloat32) return Product(kKernels<Floats>, a, b, c, epilogue).compute();
  if (precision == Precision::kInt16) return multiply(LeftFactor(a, precision, for_a), b, c, epilogue);
  Product(bfloat16_kernels(), paired(a, for_a), paired(b.transposed(), for_b).transposed(), c, epilogue).compute();
}

void multiply(const LeftFactor& a, View b, View c, const Epilogue& epilogue) {
  if (a.precision != Precision::kInt16) return multiply(a.values, b, c, epilogue, a.precision);
  multiply(a.integers, RightFactor(b, a.precision, for_b).integers, c, epilogue);
}

void multiply(View a, const RightFactor& b, View c, const Epilogue& epilogue) {
  if (b.precision != Precision::kInt16) return multiply(a, b.values, c, epilogue, b.precision);
  multiply(LeftFactor(a, b.precision, for_a).integers, b.integers, c, epilogue);
}

void multiply_symmetric(View a, View b, View c, Precision precision) {
  if (precision == Precision::kInt16) {
    multiply(LeftFactor(a, precision, for_a).integers, RightFactor(b, precision, for_b).integers, c, {}, true);
  } else {
    Product(kKernels<Floats>, a, b, c, {}, true).compute();
  }
  for (int first = 0; first < c.rows; first += kSquare) {
    const View rows = c.row_slice(first, kSquare);
    copy(rows.column_slice(0, first).transposed(), c.column_slice(first, kSquare));
    for (int i = 0; i < rows.rows; ++i)
      for (int j = 0; j < i; ++j) rows[j][first + i] = rows[i][first + j];
  }
}

}  // namespace sl
