// What a matrix product does with its result.
#pragma once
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

}  // namespace sl
