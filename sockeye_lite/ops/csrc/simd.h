// One vector type for every instruction set. The kernels are compiled once per set.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>
#if defined(__SSE2__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))

namespace sl {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

#if defined(__AVX512F__) || defined(__ARM_NEON)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t IntVec __attribute__((vector_size(4 * kLanes)));
typedef uint32_t UintVec __attribute__((vector_size(4 * kLanes)));

// Lower than any logit, yet finite, so that differences of it are not NaN.
constexpr float kMasked = -1e30f;

ALWAYS_INLINE Vec splat(float value) { return value - Vec{}; }

// Returns a b + c, rounded once where the processor can do that. The compiler fuses nothing by itself.
template <class Floats>
ALWAYS_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  if constexpr (sizeof a == 64) return _mm512_fmadd_ps(a, b, c);
#endif
#if defined(__AVX2__)
  if constexpr (sizeof a == 32) return _mm256_fmadd_ps(a, b, c);
#endif
#if defined(__ARM_NEON)
  if constexpr (sizeof a == 16) return vfmaq_f32(c, a, b);
#endif
  return a * b + c;
}

// Adds `factor` times `vector` to `sums`.
template <class Floats>
ALWAYS_INLINE void add_scaled(Floats& sums, float factor, Floats vector) {
  sums = multiply_add(factor - Floats{}, vector, sums);
}

ALWAYS_INLINE IntVec lane_numbers() {
  IntVec numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Reads the first `count` lanes, or all of them if there are fewer, and zeroes the rest.
ALWAYS_INLINE Vec load(const float* from, int count = kLanes) {
  Vec value{};
  if (__builtin_expect(count >= kLanes, 1)) {
    std::memcpy(&value, from, sizeof value);
    return value;
  }
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < count));
#else
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

ALWAYS_INLINE void store(float* to, Vec value, int count = kLanes) {
  if (__builtin_expect(count >= kLanes, 1)) {
    std::memcpy(to, &value, sizeof value);
    return;
  }
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, (__m256i)(lane_numbers() < count), value);
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
}

// Calls visit(first column, lanes in use) along a row. Whole vectors get a constant lane count.
template <class Visit>
ALWAYS_INLINE void for_each_vector(int columns, Visit visit) {
  int column = 0;
  for (; column + kLanes <= columns; column += kLanes) visit(column, kLanes);
  if (column < columns) visit(column, columns - column);
}

ALWAYS_INLINE Vec fill_after(int count, Vec value, float filler) {
  return count >= kLanes ? value : lane_numbers() < count ? value : splat(filler);
}

// These pass on a NaN in `b`, so that a diverged model is noticed.
ALWAYS_INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
ALWAYS_INLINE Vec min(Vec a, Vec b) { return a < b ? a : b; }

ALWAYS_INLINE bool any_above(Vec value, Vec bound) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(value, bound, _CMP_GT_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)(value > bound));
#elif defined(__ARM_NEON)
  return vmaxvq_u32(vcgtq_f32(value, bound));
#else
  return value[0] > bound[0] || value[1] > bound[1] || value[2] > bound[2] || value[3] > bound[3];
#endif
}

// Returns a bit for each lane, which is set unless the lane is zero.
ALWAYS_INLINE unsigned nonzero_bits(Vec value) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(value, Vec{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)(value != 0));
#elif defined(__ARM_NEON)
  return vaddvq_s32((value != 0) & IntVec{1, 2, 4, 8});
#else
  return (value[0] != 0) | (value[1] != 0) << 1 | (value[2] != 0) << 2 | (value[3] != 0) << 3;
#endif
}

template <class Combine>
ALWAYS_INLINE float fold_lanes(Vec value, Combine combine) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quads[kLanes / 4];
  std::memcpy(quads, &value, sizeof value);
  for (int half = kLanes / 8; half > 0; half /= 2)
    for (int i = 0; i < half; ++i) quads[i] = combine(quads[i], quads[i + half]);
  return combine(combine(quads[0][0], quads[0][2]), combine(quads[0][1], quads[0][3]));
}

ALWAYS_INLINE float sum_lanes(Vec value) {
  return fold_lanes(value, [](auto a, auto b) { return a + b; });
}

// The sum of the vectors along a row. AVX2 and NEON fill several by turns, so that they add in the order of AVX-512.
class RowSum {
 public:
  ALWAYS_INLINE void operator+=(Vec terms) { next() += terms; }

  ALWAYS_INLINE void add_products(Vec a, Vec b) {
    Vec& sums = next();
    sums = multiply_add(a, b, sums);
  }

  // Whichever vector had the last turn, the same ones are added to each other.
  ALWAYS_INLINE float value() const {
    if constexpr (kTurns == 4) return sum_lanes((sums_[0] + sums_[2]) + (sums_[1] + sums_[3]));
    return sum_lanes(kTurns == 2 ? sums_[0] + sums_[1] : sums_[0]);
  }

 private:
#if defined(__AVX2__) || defined(__ARM_NEON)
  static constexpr int kTurns = 16 / kLanes;
#else
  static constexpr int kTurns = 1;
#endif

  ALWAYS_INLINE Vec& next() {
#pragma GCC unroll 3
    for (int i = 1; i < kTurns; ++i) std::swap(sums_[i - 1], sums_[i]);
    return sums_[0];
  }

  Vec sums_[4] = {};
};

ALWAYS_INLINE float max_lane(Vec value) {
  return fold_lanes(value, [](auto a, auto b) { return a > b ? a : b; });
}

// Computes e^x as 2^n e^r with |r| <= ln(2) / 2, and a Taylor polynomial for e^r. Relative error about 2e-7.
ALWAYS_INLINE Vec exp(Vec x) {
  x = min(splat(88.f), max(splat(-88.f), x));  // at -88 the exponent bits below are all zero
  const float kRounder = 12583039.f;           // 1.5 * 2^23 + 127: leaves n + 127 in the low bits
  const Vec shifted = multiply_add(x, splat(1.44269504f), splat(kRounder)), n = shifted - kRounder;
  const Vec r = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x));
  Vec series = splat(1.f / 720);
#pragma GCC unroll 6
  for (float coefficient : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f})
    series = multiply_add(series, r, splat(coefficient));
  return series * (Vec)((UintVec)shifted << 23);
}

ALWAYS_INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + exp(-x)); }
ALWAYS_INLINE Vec tanh(Vec x) { return 2.f * sigmoid(2.f * x) - 1.f; }

}  // namespace sl
