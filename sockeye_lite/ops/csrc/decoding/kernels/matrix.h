// A weight matrix that is packed once, at load, in the order in which products read it.
#pragma once

#include <memory>

#include "../../view.h"

namespace sl::decoding {

// The steps applied to a product, in this order, while it is still in the registers.
struct Epilogue {
  const float* bias = nullptr;
  bool relu = false;
  View residual;  // may be the output itself
};

class Matrix {
 public:
  const int outputs, inputs;

  explicit Matrix(View weight) : outputs(weight.rows), inputs(weight.columns) {}
  virtual ~Matrix() = default;

  // Computes y = x weight^T. A row of y does not depend on the other rows of x, bit for bit.
  virtual void multiply(View x, View y, const Epilogue&) const = 0;

  // Unpacks one row of the weight, such as a token's embedding.
  virtual void read_row(int row, float* to) const = 0;
};

// Each takes a weight of (outputs, inputs). `factors` and `smoothing` have a number for each input.
std::unique_ptr<Matrix> pack_float32(View weight);
std::unique_ptr<Matrix> pack_int8(View weight, const float* factors = nullptr);  // packs weight x factors
std::unique_ptr<Matrix> pack_int8_output(View weight, const float* smoothing);

}  // namespace sl::decoding
