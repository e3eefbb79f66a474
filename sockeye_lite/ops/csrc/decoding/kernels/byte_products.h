// The one step of an int8 product that differs between processors. Every version gives the same integers.
#pragma once

#include "../../simd.h"

// The dot product is written in assembly, so that one library runs on processors with and without it.
#if defined(__AVX512BW__)
#define SL_HAS_DOT __builtin_cpu_supports("avx512vnni")
#define SL_DOT(sums, x, weights) asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(weights))
#elif defined(__AVX2__) && __GNUC__ >= 11
#define SL_HAS_DOT __builtin_cpu_supports("avxvnni")
#define SL_DOT(sums, x, weights) asm("%{vex%} vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(weights))
#elif defined(__ARM_NEON)
#include <sys/auxv.h>
#define SL_HAS_DOT (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#define SL_DOT(sums, x, weights) \
  asm(".arch armv8.2-a+dotprod; sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(x), "w"(weights))
#endif

namespace sl::decoding {

// The bytes of an input count from here, as x86 takes them without a sign and Arm with one.
#if defined(__ARM_NEON)
constexpr int kLowestByte = -128;
#else
constexpr int kLowestByte = 0;
#endif

// Adds to each lane of `sums` the products of its four bytes in x with its four signed bytes in `weights`.
// Adjacent products are first added in 16 bits. That is exact, as two adjacent weights never add up to more than 128.
struct ByteProducts {
  static ALWAYS_INLINE IntVec add(IntVec sums, IntVec x, IntVec weights) {
#if defined(__AVX512BW__)
    return sums + (IntVec)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)x, (__m512i)weights), _mm512_set1_epi16(1));
#elif defined(__AVX2__)
    return sums + (IntVec)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)x, (__m256i)weights), _mm256_set1_epi16(1));
#elif defined(__ARM_NEON)
    const int8x16_t a = (int8x16_t)x, b = (int8x16_t)weights;
    return vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#else
    typedef int16_t Shorts __attribute__((vector_size(sizeof(IntVec))));
    const Shorts a = (Shorts)x, b = (Shorts)weights;
    const IntVec pairs = (IntVec)((a & 255) * (b << 8 >> 8) + (a >> 8 & 255) * (b >> 8));
    return sums + (pairs << 16 >> 16) + (pairs >> 16);
#endif
  }
};

#if defined(SL_DOT)
struct DotProducts {
  static ALWAYS_INLINE IntVec add(IntVec sums, IntVec x, IntVec weights) {
    SL_DOT(sums, x, weights);
    return sums;
  }
};
#endif

// Calls use(products) with the fastest kind that this processor has.
template <class Use>
void with_byte_products(Use use) {
#if defined(SL_DOT)
  if (SL_HAS_DOT) return use(DotProducts());
#endif
  use(ByteProducts());
}

}  // namespace sl::decoding
