// Dropout masks, recomputed from a hash wherever they are needed.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace sl {

template <class Bits>
ALWAYS_INLINE Bits mix(Bits bits) {
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
  return bits ^ (bits >> 16);
}

class Mask {
 public:
  explicit Mask(Dropout dropout)
      : key_(mix(dropout.key)),
        first_row_(dropout.first_row),
        threshold_(static_cast<uint32_t>(dropout.rate * 4294967296.0)),
        scale_(1 / (1 - dropout.rate)) {}

  explicit operator bool() const { return threshold_ != 0; }
  float scale() const { return scale_; }

  ALWAYS_INLINE Mask row(uint32_t number) const {
    Mask part = *this;
    part.key_ = mix(key_ ^ (first_row_ + number) * 0x9e3779b9u);
    part.first_row_ = 0;
    return part;
  }

  ALWAYS_INLINE Vec apply(Vec value, int column) const {
    UintVec bits = mix((UintVec)lane_numbers() + (key_ + column));
    return bits >= threshold_ ? value * scale_ : Vec{};
  }

 private:
  uint32_t key_, first_row_, threshold_;
  float scale_;
};

}  // namespace sl
