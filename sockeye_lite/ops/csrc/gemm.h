// The matrix product that the native operators use.
#pragma once

#include <initializer_list>

#include "dropout.h"
#include "view.h"

namespace sl {

// The steps applied to each tile of the product, in this order, while it is still in the first-level cache.
struct Epilogue {
  bool accumulate = false;
  const float* bias = nullptr;
  bool relu = false;
  Dropout dropout;
  View residual;
  bool streams = false;  // a, c and the residual are not in the cache, so each block of rows fetches the next
  View next_b;           // the start of the next product's b, which a large product prefetches as it ends
};

inline Epilogue accumulate_if(bool accumulate) {
  Epilogue epilogue;
  epilogue.accumulate = accumulate;
  return epilogue;
}

// Names memory that the caller needs next. Later products on this thread fetch it into the cache as they compute.
void prefetch_next(std::initializer_list<View> upcoming);

// Computes c = a b. Either factor may be a transposed view.
// A row of c does not depend on the other rows of a, bit for bit.
void multiply(View a, View b, View c, const Epilogue& = {}, Precision = Precision::kFloat32);

// Does the same in about half the time, for `b` equal to the transpose of `a`.
void multiply_symmetric(View a, View b, View c);

}  // namespace sl
