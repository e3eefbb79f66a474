// Products in bfloat16: both factors are rounded to 8 significant bits, and the sums stay float32.
// Two neighbouring steps of the depth share one 32-bit word, so the packing and the tiles of float32 serve unchanged.
#pragma once

#include "runtime.h"
#include "simd.h"

#if defined(__AVX512F__) && __has_include(<avx512bf16intrin.h>)
#define HAS_BFLOAT16_INSTRUCTION
#endif

namespace sl {

constexpr uint32_t kUpperHalf = 0xffff0000;

// Returns the bits of the nearest bfloat16, ties to even, in the upper half of a word.
ALWAYS_INLINE uint32_t bfloat16_bits(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return value != value ? 0x7fc00000 : (bits + 0x7fff + (bits >> 16 & 1)) & kUpperHalf;
}

ALWAYS_INLINE void round_to_bfloat16(float* values, long count) {
  for (long i = 0; i < count; ++i) {
    const uint32_t bits = bfloat16_bits(values[i]);
    std::memcpy(values + i, &bits, sizeof bits);
  }
}

// Returns a matrix with half the columns, in `scratch`. Each word has an even column above the odd one that follows it.
View paired(View, Scratch& scratch);

// Returns whether this processor and this build have AVX-512 BF16.
extern "C" bool sl_bfloat16_is_native();

// What VDPBF16PS computes. It adds the upper halves' product first, so sums keep the order that they have in float32.
struct EmulatedPairs {
  static constexpr int kStepsPerWord = 2;
  static ALWAYS_INLINE void add_product(Vec& sums, const float* a, Vec b) {
    uint32_t word;
    std::memcpy(&word, a, sizeof word);
    const UintVec words = word + UintVec{};
    sums = multiply_add((Vec)(words & kUpperHalf), (Vec)((UintVec)b & kUpperHalf), sums);
    sums = multiply_add((Vec)(words << 16), (Vec)((UintVec)b << 16), sums);
  }
};

#if defined(HAS_BFLOAT16_INSTRUCTION)
// The instruction is in assembly, so that the compiler needs no flag that would let it use the extension elsewhere.
struct NativePairs {
  static constexpr int kStepsPerWord = 2;
  static ALWAYS_INLINE void add_product(Vec& sums, const float* a, Vec b) {
    uint32_t word;
    std::memcpy(&word, a, sizeof word);
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(word + UintVec{}), "v"(b));
  }
};
#endif

}  // namespace sl
