#include "bfloat16.h"

#include "kernels.h"

#if defined(HAS_BFLOAT16_INSTRUCTION)
#include <cpuid.h>
#endif

namespace sl {
namespace {

// Pairs even[0] with odd[0], even[Step] with odd[Step] and so on.
template <int Step>
ALWAYS_INLINE void pair_values(const float* even, const float* odd, long count, float* __restrict to) {
  for (long i = 0; i < count; ++i) {
    const uint32_t word = bfloat16_bits(even[i * Step]) | bfloat16_bits(odd[i * Step]) >> 16;
    std::memcpy(to + i, &word, sizeof word);
  }
}

}  // namespace

View paired(View from, Scratch& scratch) {
  const int whole = from.columns / 2, words = divide_up(from.columns, 2);
  const bool transposed = from.column_step != 1;
  const View to = transposed ? scratch.matrix(words, from.rows).transposed() : scratch.matrix(from.rows, words);
  if (transposed) {
    const View in = from.transposed(), out = to.transposed();
    parallel_for(whole, [&](int k) { pair_values<1>(in[2 * k], in[2 * k + 1], from.rows, out[k]); });
  } else {
    parallel_for(from.rows, [&](int i) { pair_values<2>(from[i], from[i] + 1, whole, to[i]); });
  }
  for (int i = 0; whole < words && i < from.rows; ++i) {  // an odd last column is paired with zeros
    const uint32_t word = bfloat16_bits(from[i][2 * whole * from.column_step]);
    std::memcpy(to[i] + whole * to.column_step, &word, sizeof word);
  }
  return to;
}

extern "C" bool sl_bfloat16_is_native() {
#if defined(HAS_BFLOAT16_INSTRUCTION)
  static const bool native = [] {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVX512BF16);
  }();
  return native;
#else
  return false;
#endif
}

}  // namespace sl
