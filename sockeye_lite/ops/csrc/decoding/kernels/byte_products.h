// The one step of an int8 product that differs between processors. Every version gives the same integers.
#pragma once

#include "../../simd.h"

// The VNNI instruction is written in assembly, so that one library runs on processors with and without it.
#if defined(__AVX512BW__)
#define SL_VNNI_FEATURE "avx512vnni"
#define SL_VNNI_INSTRUCTION "vpdpbusd"
#elif defined(__AVX2__) && __GNUC__ >= 11
#define SL_VNNI_FEATURE "avxvnni"
#define SL_VNNI_INSTRUCTION "%{vex%} vpdpbusd"
#endif

namespace sl::decoding {

// Adds to each lane of `sums` the products of its four unsigned bytes in x with its four signed bytes in `weights`.
// x86 first adds adjacent products in 16 bits. That is exact, as two adjacent weights never add up to more than 128.
struct ByteProducts {
  static ALWAYS_INLINE IntVec add(IntVec sums, IntVec x, IntVec weights) {
#if defined(__AVX512BW__)
    return sums + (IntVec)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)x, (__m512i)weights), _mm512_set1_epi16(1));
#elif defined(__AVX2__)
    return sums + (IntVec)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)x, (__m256i)weights), _mm256_set1_epi16(1));
#else
    typedef int16_t Shorts __attribute__((vector_size(sizeof(IntVec))));
    const Shorts a = (Shorts)x, b = (Shorts)weights;
    const IntVec pairs = (IntVec)((a & 255) * (b << 8 >> 8) + (a >> 8 & 255) * (b >> 8));
    return sums + (pairs << 16 >> 16) + (pairs >> 16);
#endif
  }
};

#if defined(SL_VNNI_FEATURE)
struct VnniProducts {
  static ALWAYS_INLINE IntVec add(IntVec sums, IntVec x, IntVec weights) {
    asm(SL_VNNI_INSTRUCTION " %2, %1, %0" : "+v"(sums) : "v"(x), "v"(weights));
    return sums;
  }
};
#endif

// Calls use(products) with the fastest kind that this processor has.
template <class Use>
void with_byte_products(Use use) {
#if defined(SL_VNNI_FEATURE)
  if (__builtin_cpu_supports(SL_VNNI_FEATURE)) return use(VnniProducts());
#endif
  use(ByteProducts());
}

}  // namespace sl::decoding
