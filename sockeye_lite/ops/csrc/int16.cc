#include "int16.h"

#include <array>
#include <cmath>

#include "tiles.h"

// VNNI is written in assembly, so that one library runs on processors with and without it.
#if defined(__AVX512BW__)
#define SL_VNNI_FEATURE "avx512vnni"
#define SL_VNNI_INSTRUCTION "vpdpwssd"
#elif defined(__AVX2__) && __GNUC__ >= 11
#define SL_VNNI_FEATURE "avxvnni"
#define SL_VNNI_INSTRUCTION "%{vex%} vpdpwssd"
#endif

namespace sl {
namespace {

constexpr float kNorm = 32000;             // leaves room for the rounding of every value in a span
constexpr int kGroupRows = 8 * kTileRows;  // a left factor's panel, which is whole vectors wide
constexpr int kBlockWords = 1 << 16;       // of the right factor: half of a small second-level cache

// Rounds two vectors into the halves of one. After adding 1.5 x 2^23, a float's low bits are its nearest integer.
ALWAYS_INLINE Vec pair(Vec low, Vec high) {
  const float kRounder = 12582912.f;
  return (Vec)(((UintVec)(low + kRounder) & 0xffff) | (UintVec)(high + kRounder) << 16);
}

// Replaces sums of squares by the factors that give their spans the norm, and stores the scales that undo those.
ALWAYS_INLINE void to_factors(float* squares, int count, float* scales) {
  for (int i = 0; i < count; ++i) {
    const float norm = std::sqrt(squares[i]);
    scales[i] = squares[i] < 1e-30f ? 0 : norm * (1 / kNorm);
    squares[i] = squares[i] < 1e-30f ? 0 : kNorm / norm;
  }
}

// It adds in 16 lanes and fuses nothing, so that the portable build agrees too.
ALWAYS_INLINE float sum_of_squares(const float* values, int count) {
  Vec sums[16 / kLanes] = {};
  for (int k = 0; k < count; k += 16)
#pragma GCC unroll 4
    for (int v = 0; v < 16 / kLanes; ++v) {
      const int first = k + v * kLanes;
      const Vec value = first < count ? load(values + first, count - first) : Vec{};
      sums[v] += value * value;
    }
  for (int half = 8 / kLanes; half > 0; half /= 2)
    for (int v = 0; v < half; ++v) sums[v] += sums[v + half];
  return sum_lanes(sums[0]);
}

// Step k shares its word with step k + kLanes, which takes no shuffle. Both factors pair their steps so.
ALWAYS_INLINE void pair_along(const float* values, int count, float factor, float* words) {
  int k = 0;
  for (; k + 2 * kLanes <= count; k += 2 * kLanes)
    store(words + k / 2, pair(load(values + k) * factor, load(values + k + kLanes) * factor));
  if (k == count) return;
  const Vec high = k + kLanes < count ? load(values + k + kLanes, count - k - kLanes) : Vec{};
  store(words + k / 2, pair(load(values + k, count - k) * factor, high * factor));
}

struct Products {
  static ALWAYS_INLINE void add(IntVec& sums, IntVec a, IntVec b) {
#if defined(__AVX2__)
    IntVec products;  // in assembly, or the compiler would gather many of these and run out of registers
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
#elif defined(__SSE2__)
    sums += (IntVec)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    // The words' low halves come first, and then their high ones. A tile's rows share this shuffle.
    const uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    const int16x8_t halves = (int16x8_t)vqtbl1q_u8((uint8x16_t)b, order);
    asm("smlal %0.4s, %1.4h, %2.h[0]; smlal2 %0.4s, %1.8h, %2.h[1]" : "+w"(sums) : "w"(halves), "x"(a));
#endif
  }
};

#if defined(SL_VNNI_FEATURE)
struct VnniProducts {
  static ALWAYS_INLINE void add(IntVec& sums, IntVec a, IntVec b) {
    asm(SL_VNNI_INSTRUCTION " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  }
};
#else
using VnniProducts = Products;
#endif

// Stands for c = start + a x b over one span, where `c` has at most kTileRows rows.
struct Strip {
  const float *a, *a_scales, *b, *b_scales;
  long a_line_step, a_word_step, b_panel_step;
  int words;
  View c;
  const float* start;  // c itself, a bias with a row step of 0, or null
  long start_row_step;
};

// Computes `count` tiles of a strip, from the panel `first` on. Only an `Edge` may lack rows, or lanes of its last
// vector.
template <class Arithmetic, int Vectors, bool Edge>
void multiply_tiles(const Strip& strip, int first, int count) {
  const long line_step = strip.a_line_step, word_step = strip.a_word_step, c_step = strip.c.row_step;
  for (int panel = first; panel < first + count; ++panel) {
    const int left = panel * kTileColumns;
    const float *a = strip.a, *b = strip.b + panel * strip.b_panel_step;
    float* const c = strip.c.data + left;
    IntVec sums[kTileRows][Vectors];
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i)
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        sums[i][v] = IntVec{};
        if (v * kLanes % 16 == 0) __builtin_prefetch(c + i * c_step + v * kLanes + 15, 1);
      }
#pragma GCC unroll 2
    for (int k = strip.words; k > 0; --k, a += word_step, b += kTileColumns) {
      IntVec row[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) row[v] = (IntVec)load(b + v * kLanes);
#pragma GCC unroll 6
      for (int i = 0; i < kTileRows; ++i) {
        int32_t word;
        std::memcpy(&word, a + i * line_step, sizeof word);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) Arithmetic::add(sums[i][v], word - IntVec{}, row[v]);
      }
    }
    const float* const start = strip.start ? strip.start + left : nullptr;
    const long start_step = strip.start_row_step;
    const int rows = strip.c.rows, columns = strip.c.columns - left;
    Vec b_scales[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) b_scales[v] = load(strip.b_scales + left + v * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
      if (Edge && i >= rows) break;
      const float a_scale = strip.a_scales[i];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const int lanes = Edge ? columns - v * kLanes : kLanes;
        Vec value = __builtin_convertvector(sums[i][v], Vec) * a_scale * b_scales[v];
        if (start) value += load(start + i * start_step + v * kLanes, lanes);
        store(c + i * c_step + v * kLanes, value, lanes);
      }
    }
  }
}

template <class Arithmetic, int... Index>
ALWAYS_INLINE void multiply_strip(const Strip& strip, std::integer_sequence<int, Index...>) {
  constexpr std::array edges{&multiply_tiles<Arithmetic, Index + 1, true>...};
  const int whole = strip.c.columns / kTileColumns, rest = strip.c.columns % kTileColumns;
  (strip.c.rows == kTileRows ? &multiply_tiles<Arithmetic, kTileVectors, false> : edges.back())(strip, 0, whole);
  if (rest) edges[(rest - 1) / kLanes](strip, whole, 1);
}

// Computes the `block` of c whose corner is (top, left), span after span.
template <class Arithmetic>
void multiply_block(const Quantized& a, const Quantized& b, View block, int top, int left, const Epilogue& epilogue,
                    bool lower_triangle) {
  const Mask mask(epilogue.dropout);
  const float* const bias = epilogue.bias ? epilogue.bias + left : nullptr;
  for (int span = 0; span < a.spans(); ++span) {
    const bool adds = epilogue.accumulate || span > 0;
    const bool finishes = span + 1 == a.spans() && (epilogue.relu || mask || epilogue.residual);
    const float* const panels = b.at(span, left);
    const long panel_step = b.at(span, left + kTileColumns) - panels;
    for (int i = 0; i < block.rows; i += kTileRows) {
      View c = block.row_slice(i, kTileRows);
      if (lower_triangle) c = c.column_slice(0, round_up(top + i + c.rows - left, kLanes));
      if (c.columns <= 0) continue;
      if (finishes) prefetch(epilogue.residual.row_slice(top + i, kTileRows).column_slice(left, c.columns));
      multiply_strip<Arithmetic>(
          {a.at(span, top + i), a.scales(span) + top + i, panels, b.scales(span) + left, a.line_step(), a.word_step(),
           panel_step, a.words(span), c, adds ? c.data : bias, adds ? c.row_step : 0},
          std::make_integer_sequence<int, kTileVectors>());
      if (finishes) apply_epilogue(c, epilogue, mask, top + i, left);
    }
  }
}

}  // namespace

Quantized::Quantized(View lines, Side side, Scratch& scratch)
    : lines_(lines.rows),
      depth_(lines.columns),
      spans_(divide_up(depth_, kSpanDepth)),
      span_words_(round_up(std::min(depth_, kSpanDepth), 2 * kLanes) / 2),
      width_(side == Side::kLeft ? kGroupRows : kTileColumns),
      line_step_(side == Side::kLeft && lines.column_step == 1 ? span_words_ : 1) {
  const long padded = round_up(lines_, width_), words = padded * spans_ * span_words_;
  data_ = scratch.floats(words + padded * spans_), scales_ = data_ + words;
  // Columns are read in wide bands, which the processor fetches ahead, and which still fit the second-level cache.
  const int band = lines.column_step == 1 ? width_ : round_up(128, width_), bands = divide_up(lines_, band);
  parallel_for(bands * spans_, [&](int task) {
    const int span = task / bands, first = task % bands * band;
    const View part = lines.row_slice(first, band).column_slice(2 * span * span_words_, 2 * span_words_);
    lines.column_step == 1 ? quantize_along(part, first, span) : quantize_across(part, first, band, span);
  });
}

int Quantized::words(int span) const {
  return round_up(std::min(2 * span_words_, depth_ - 2 * span * span_words_), 2 * kLanes) / 2;
}

// Fills a panel from lines whose steps are adjacent.
void Quantized::quantize_along(View lines, int first, int span) const {
  for (int top = 0; top < lines.rows; top += 16) {
    const View part = lines.row_slice(top, std::min(16, width_));
    float factors[16] = {};
    for (int i = 0; i < part.rows; ++i) factors[i] = sum_of_squares(part[i], part.columns);
    to_factors(factors, std::min(16, width_), scales(span) + first + top);
    float* const to = at(span, first + top);
    if (line_step_ != 1) {
      for (int i = 0; i < part.rows; ++i) pair_along(part[i], part.columns, factors[i], to + i * line_step_);
      continue;
    }
    alignas(64) float rows[kSquare][kSpanDepth / 2];
    for (int square = 0; square < part.rows; square += kSquare) {
      for (int i = 0; i < kSquare; ++i)
        pair_along(part[std::min(square + i, part.rows - 1)], part.columns, factors[square + i], rows[i]);
      for (int k = 0; k < words(span); k += kSquare)
        transpose_square([&](int i) { return rows[i] + k; }, to + k * width_ + square, width_);
    }
  }
}

// Fills the panels of a `band` of adjacent lines.
void Quantized::quantize_across(View lines, int first, int band, int span) const {
  const View steps = lines.transposed();
  alignas(64) float factors[2 * 128] = {};
  for (int k = 0; k < steps.rows; k += 4)
    for_each_vector(steps.columns, [&](int j, int lanes) {
      auto square = [&](int step) {
        const Vec value = step < steps.rows ? load(steps[step] + j, lanes) : Vec{};
        return value * value;
      };
      store(factors + j, load(factors + j) + ((square(k) + square(k + 1)) + (square(k + 2) + square(k + 3))));
    });
  to_factors(factors, std::min(band, round_up(steps.columns, width_)), scales(span) + first);
  for (int left = 0; left < steps.columns; left += width_) {
    float* const panel = at(span, first + left);
    const View part = steps.column_slice(left, width_);
    for (int word = 0, words = this->words(span); word < words; ++word) {
      const int low = word / kLanes * 2 * kLanes + word % kLanes, high = low + kLanes;
      for_each_vector(part.columns, [&](int j, int lanes) {
        const Vec factor = load(factors + left + j);
        auto scaled = [&](int step) { return step < part.rows ? load(part[step] + j, lanes) * factor : Vec{}; };
        store(panel + word * width_ + j, pair(scaled(low), scaled(high)));
      });
    }
  }
}

void multiply(const Quantized& a, const Quantized& b, View c, const Epilogue& epilogue, bool lower_triangle) {
  const int widest = kBlockWords / a.words(0) / kTileColumns * kTileColumns;
  const int width = round_up(divide_up(c.columns, divide_up(c.columns, widest)), kTileColumns);
  // One thread takes a block's rows at once, and so meets each span of `b` only once. Several share them out.
  const int height = available_threads() > 1 ? kGroupRows : c.rows, groups = divide_up(c.rows, height);
  const auto compute = sl_has_vnni() ? multiply_block<VnniProducts> : multiply_block<Products>;
  parallel_for(groups * divide_up(c.columns, width), [&](int task) {
    const int top = task % groups * height, left = task / groups * width;
    compute(a, b, c.row_slice(top, height).column_slice(left, width), top, left, epilogue, lower_triangle);
  });
}

bool sl_has_vnni() {
#if defined(SL_VNNI_FEATURE)
  static const char* const setting = std::getenv("SOCKEYE_LITE_VNNI");
  return __builtin_cpu_supports(SL_VNNI_FEATURE) && !(setting && *setting == '0');
#else
  return false;
#endif
}

}  // namespace sl
