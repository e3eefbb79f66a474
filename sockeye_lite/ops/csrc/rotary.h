// Rotary positions. Column j of a head and column j + size / 2 are a point in a plane, rotated by the position.
#pragma once

#include "simd.h"

namespace sl {

// Rotates one head by `sinusoids`, the sines and then the cosines of one position.
// A `direction` of -1 undoes the rotation. `to` may be `from`.
ALWAYS_INLINE void rotate(const float* from, const float* sinusoids, int size, float direction, float* to) {
  const int half = size / 2;
  for_each_vector(half, [&](int j, int lanes) {
    const Vec x = load(from + j, lanes), y = load(from + half + j, lanes);
    const Vec sine = load(sinusoids + j, lanes) * direction, cosine = load(sinusoids + half + j, lanes);
    store(to + j, x * cosine - y * sine, lanes);
    store(to + half + j, y * cosine + x * sine, lanes);
  });
}

}  // namespace sl
