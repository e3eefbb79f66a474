// A dense layer with its bias, ReLU, dropout and residual.
#include "gemm.h"
#include "runtime.h"

namespace sl {
namespace {

// Both products of the backward pass read one block of gradient rows while it is in cache.
constexpr int kBlockRows = 256;

// Backpropagates a block of dy through dropout and ReLU into `inner`, and adds the result to the bias gradient.
void epilogue_backward(const Linear& layer, bool relu, const Mask& mask, const Linear& gradient, int first_row,
                       View inner) {
  float* const bias = gradient.bias.data;
  for (int i = 0; i < inner.rows; ++i) {
    const int row = first_row + i;
    const Mask row_mask = mask.row(row);
    const float *dy = gradient.y[row], *y = layer.y[row];
    float *out = inner[i], *residual = gradient.residual ? gradient.residual[row] : nullptr;
    for_each_vector(inner.columns, [&](int j, int lanes) {
      Vec value = load(dy + j, lanes);
      if (residual) store(residual + j, value, lanes);
      if (relu) {
        value = load(y + j, lanes) > 0 ? value * row_mask.scale() : Vec{};  // a positive output passed both
      } else if (row_mask) {
        value = row_mask.apply(value, j);
      }
      store(out + j, value, lanes);
      if (bias) store(bias + j, row ? load(bias + j, lanes) + value : value, lanes);
    });
  }
}

}  // namespace

void linear_forward(const Linear& layer, bool relu, Dropout dropout) {
  multiply(layer.x, layer.weight.transposed(), layer.y, {false, layer.bias.data, relu, dropout, layer.residual, true});
}

void linear_backward(const Linear& layer, bool relu, Dropout dropout, const Linear& gradient) {
  thread_local Scratch scratch;
  const Mask mask(dropout);
  for (int row = 0; row < layer.x.rows; row += kBlockRows) {
    const View x = layer.x.row_slice(row, kBlockRows);
    const View inner = scratch.matrix(x.rows, layer.y.columns);
    epilogue_backward(layer, relu, mask, gradient, row, inner);
    auto next = [&](View rows) { return rows.row_slice(row + kBlockRows, kBlockRows); };
    prefetch_next({next(gradient.residual), relu ? next(layer.y) : View(), next(gradient.y),
                   gradient.weight ? x : View(), gradient.x.row_slice(row, kBlockRows)});
    multiply(inner, layer.weight, gradient.x.row_slice(row, kBlockRows));
    if (gradient.weight) multiply(inner.transposed(), x, gradient.weight, accumulate_if(row > 0));
  }
}

}  // namespace sl
