// The matrix product that the native operators use.
#pragma once

#include <initializer_list>

#include "int16.h"

namespace sl {

// Names memory that the caller needs next. Later products on this thread fetch it into the cache as they compute.
void prefetch_next(std::initializer_list<View> upcoming);

// Computes c = a b. Either factor may be a transposed view.
// A row of c does not depend on the other rows of a, bit for bit.
void multiply(View a, View b, View c, const Epilogue& = {}, Precision = Precision::kFloat32);

// A factor that several products share. In integers it is quantized only once, into `scratch`.
template <Quantized::Side kSide>
struct Factor {
  Factor(View values, Precision precision, Scratch& scratch) : values(values), precision(precision) {
    if (precision == Precision::kInt16)
      integers = {kSide == Quantized::Side::kLeft ? values : values.transposed(), kSide, scratch};
  }
  View values;
  Precision precision;
  Quantized integers;
};
using LeftFactor = Factor<Quantized::Side::kLeft>;
using RightFactor = Factor<Quantized::Side::kRight>;

// The other factor gets the precision of the shared one.
void multiply(const LeftFactor& a, View b, View c, const Epilogue& = {});
void multiply(View a, const RightFactor& b, View c, const Epilogue& = {});

// Returns the precision for the products of so many rows with a weight. Small ones would not repay their quantizing.
inline Precision precision_for(Precision wanted, int rows, View weight) {
  const bool is_small = std::min({rows, weight.rows, weight.columns}) < 32;
  return wanted == Precision::kInt16 && is_small ? Precision::kFloat32 : wanted;
}

// Does what `multiply` does in about half the time, for `b` equal to the transpose of `a`.
void multiply_symmetric(View a, View b, View c, Precision);

}  // namespace sl
